"""The check that several exercises share: the same result, with no needless wait for the GPU."""

import math
from collections.abc import Callable
from typing import Any

import devicelab as lab
from devicelab.lesson.feedback import Feedback
from devicelab.standin.syncs.listen import listen

TOLERANCE = 1e-4  # float32 sums differ with their order

# Each case has the arguments for the answer, and the result that is expected of them.
CaseMaker = Callable[[], list[tuple[list[object], float]]]


def wrong_kind(result: object, arguments: list[object], wants_float: bool) -> str | None:
    """Say what is amiss with the result, apart from its value."""
    import torch

    kind = "Tensor" if isinstance(result, torch.Tensor) else type(result).__name__
    if wants_float:
        return None if isinstance(result, float) else f"It returned a {kind}, not a Python float."
    if not (isinstance(result, torch.Tensor) and result.is_cuda and result.numel() == 1):
        return "It should return a tensor that holds one number, and is still on the GPU."
    needs_gradient = any(getattr(each, "requires_grad", False) for each in arguments)
    if needs_gradient and not result.requires_grad:
        return "No gradient can flow back through the result, so nothing could be trained on it."
    return None


def try_answer(answer: Callable[..., Any], make_cases: CaseMaker, wants_float: bool) -> Feedback:
    lab.use_gpu(stand_in=True)  # even beside a real GPU, so that all learners get the same check
    allowed = 1 if wants_float else 0  # a number can't reach Python without a wait
    for arguments, expected in make_cases():
        with listen() as found:
            result = answer(*arguments)
        if complaint := wrong_kind(result, arguments, wants_float):
            return Feedback(False, complaint)
        value = result if wants_float else result.item()
        if not math.isclose(value, expected, abs_tol=TOLERANCE):
            return Feedback(False, f"The result has changed from {expected:.4f} to {value:.4f}.")
        if found.total > allowed:
            lines = [sync.code for sync in found.syncs]
            text = "\n".join(["On the stand-in GPU, the host still waits at:", *lines])
            return Feedback(False, text, {"waits": found.total, "allowed": allowed})
        if found.total < allowed:
            text = "It never waits, so on a real GPU it could read a copy that has not yet arrived."
            return Feedback(False, text)
    return Feedback(True, f"The same result. Waits on the stand-in GPU: {allowed}.")


def check(answer: Callable[..., Any], make_cases: CaseMaker, wants_float: bool) -> Feedback:
    feedback: Feedback = lab.fresh(try_answer, answer, make_cases, wants_float).value
    return feedback
