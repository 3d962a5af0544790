"""Return the same loss over a padded batch of sentences, without ever waiting for the GPU."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from devicelab.lesson.exercise_file import Edits, shared_check
from devicelab.lesson.feedback import Feedback

HINTS = (
    "Three lines wait, one of each kind in the lesson's table. `lab.syncs` will name them.",
    "Where is `positions` made? How long is `losses[is_word]`? How does Python's own `max` choose?",
    "Pass `device=` to `arange`, zero the padding in place of dropping it, and use `.clamp(min=1)`, "
    "so that a batch with no words still gives 0.",
)


def starter(scores: Any, tokens: Any, lengths: Any) -> Any:
    import torch

    losses = torch.nn.functional.cross_entropy(scores.transpose(1, 2), tokens, reduction="none")
    positions = torch.arange(tokens.shape[1]).to(tokens.device)
    is_word = positions < lengths[:, None]
    total = losses[is_word].sum()
    return total / max(lengths.sum(), 1)


def solution(scores: Any, tokens: Any, lengths: Any) -> Any:
    import torch

    losses = torch.nn.functional.cross_entropy(scores.transpose(1, 2), tokens, reduction="none")
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    is_word = positions < lengths[:, None]
    total = torch.where(is_word, losses, 0).sum()
    return total / lengths.sum().clamp(min=1)


def right_ignore_index(scores: Any, tokens: Any, lengths: Any) -> Any:
    import torch

    is_padding = torch.ones_like(tokens).cumsum(dim=1) > lengths[:, None]
    targets = tokens.masked_fill(is_padding, -100).flatten()
    total = torch.nn.functional.cross_entropy(scores.flatten(0, 1), targets, reduction="sum")
    return total / lengths.sum().clamp(min=1)


wrong_keeps_max = Edits({"lengths.sum().clamp(min=1)": "max(lengths.sum(), 1)"}, base="solution")
wrong_divides_by_zero = Edits({".clamp(min=1)": ""}, base="solution")
wrong_detached = Edits({"return total": "return total.detach()"}, base="solution")


def make_cases() -> list[tuple[list[object], float]]:
    """An ordinary batch, and one that is all padding."""
    import torch

    torch.manual_seed(0)
    scores = torch.randn(4, 12, 50, requires_grad=True)
    tokens = torch.randint(50, (4, 12))
    cases: list[tuple[list[object], float]] = []
    for lengths in (torch.tensor([12, 3, 7, 5]), torch.tensor([0, 0, 0, 0])):
        expected = starter(scores, tokens, lengths).item()
        cases.append(([scores.cuda(), tokens.cuda(), lengths.cuda()], expected))
    return cases


def check(answer: Callable[..., Any]) -> Feedback:
    check_waits = shared_check(Path(__file__).with_name("_waits.py"))
    return check_waits(answer, make_cases, wants_float=False)
