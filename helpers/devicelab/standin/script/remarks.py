"""What bears on how far a run can be trusted, such as a call of `torch.compile`, and the line where it first came."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Noted:
    """The first remark on a topic."""

    topic: str
    where: str
    code: str


def in_sentences(remarks: list[Noted], wordings: dict[str, str]) -> list[str]:
    """For each topic that has a wording, in which `{where}` stands for the line."""
    where = {remark.topic: remark.where for remark in remarks}
    return [wording.format(where=where[topic]) for topic, wording in wordings.items() if topic in where]


def caught_limit(remarks: list[Noted]) -> str | None:
    """The error to report for a script that seemed to go well, having caught one of the stand-in's refusals."""
    for remark in remarks:
        if remark.topic == "skipped-work":
            return (
                "The stand-in GPU can't follow this line. The program caught that error and went on, so part of its "
                f"work went uncounted.\nAt {remark.where}: {remark.code}"
            )
    return None
