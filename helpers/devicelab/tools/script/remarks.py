"""What bears on how far a run can be trusted, such as a call of `torch.compile`, and the line where it first came."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from devicelab.tools.script.blame import blame


@dataclass(frozen=True)
class Remark:
    topic: str
    where: str
    code: str


def once_for_each_topic(record: Callable[[Remark], None]) -> Callable[[str], None]:
    """A function to call with a topic, from within the script's own call."""
    topics = set()

    def remark(topic: str) -> None:
        if topic not in topics:
            place = blame(traceback.walk_stack(sys._getframe())).place
            record(Remark(topic, str(place), place.code))
            topics.add(topic)  # only now, so that no other thread goes on before it is recorded

    return remark


def in_sentences(remarks: list[Remark], wordings: dict[str, str]) -> list[str]:
    """For each topic that has a wording, in which `{where}` stands for the line."""
    where = {remark.topic: remark.where for remark in remarks}
    return [wording.format(where=where[topic]) for topic, wording in wordings.items() if topic in where]


def caught_limit(remarks: list[Remark]) -> str | None:
    """The error to report for a script that seemed to go well, having caught one of the stand-in's refusals."""
    for remark in remarks:
        if remark.topic == "skipped-work":
            return (
                "The stand-in GPU can't follow this line. The program caught that error and went on, so part of its "
                f"work went uncounted.\nAt {remark.where}: {remark.code}"
            )
    return None
