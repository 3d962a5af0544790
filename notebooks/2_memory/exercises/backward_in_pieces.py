"""Leave the same gradients in the model while holding the activations of at most `piece` examples at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import devicelab as lab
from devicelab.lesson.exercise_file import Edits
from devicelab.lesson.feedback import Feedback

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

HINTS = (
    "`x.split(piece)` cuts a tensor up, and each `backward()` adds to the gradients that are there.",
    "The loss is a mean, and the last piece may be smaller. Weight each piece by its share of the examples.",
)

BATCH = 10
PIECE = 4  # it doesn't divide the batch, so the last piece must weigh less
TOLERANCE = 1e-4  # float32 sums differ with their order


def starter(model: "Module", x: "Tensor", y: "Tensor", piece: int) -> None:
    from torch.nn.functional import mse_loss

    mse_loss(model(x), y).backward()


def solution(model: "Module", x: "Tensor", y: "Tensor", piece: int) -> None:
    from torch.nn.functional import mse_loss

    for some_x, some_y in zip(x.split(piece), y.split(piece), strict=True):
        (mse_loss(model(some_x), some_y) * len(some_x) / len(x)).backward()


def right_summed_errors(model: "Module", x: "Tensor", y: "Tensor", piece: int) -> None:
    from torch.nn.functional import mse_loss

    for start in range(0, len(x), piece):
        rows = slice(start, start + piece)
        loss = mse_loss(model(x[rows]), y[rows], reduction="sum") / y.numel()
        loss.backward()


def wrong_one_backward(model: "Module", x: "Tensor", y: "Tensor", piece: int) -> None:
    from torch.nn.functional import mse_loss

    losses = []
    for some_x, some_y in zip(x.split(piece), y.split(piece), strict=True):
        losses.append(mse_loss(model(some_x), some_y) * len(some_x) / len(x))
    sum(losses[1:], start=losses[0]).backward()


wrong = Edits({"* len(some_x) / len(x)": "/ len(x.split(piece))"}, base="solution")
wrong_unweighted = Edits({" * len(some_x) / len(x)": ""}, base="solution")
wrong_clears_each_time = Edits(
    {"strict=True):": "strict=True):\n        model.zero_grad()"}, base="solution"
)


def gradient_in_pieces(backward: Callable[..., object]) -> tuple[float, int]:
    """Return the gradient's relative error, and the most examples that awaited their backward pass at once."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    x, y = torch.randn(BATCH, 4), torch.randn(BATCH, 1)
    (expected,) = torch.autograd.grad(torch.nn.functional.mse_loss(model(x), y), model.weight)
    held = [0]

    def count(_model: "Module", _inputs: object, outputs: "Tensor") -> None:
        if outputs.requires_grad:
            held.append(held[-1] + len(outputs))
            outputs.register_hook(lambda gradient: held.append(held[-1] - len(gradient)))

    model.register_forward_hook(count)
    backward(model, x, y, PIECE)
    got = torch.zeros_like(expected) if model.weight.grad is None else model.weight.grad
    return float((got - expected).norm() / expected.norm()), max(held)


def check(answer: Callable[..., object]) -> Feedback:
    error, most_held = lab.fresh(gradient_in_pieces, answer).value
    bars = {"held at once": most_held, "allowed": PIECE}
    if most_held > PIECE:
        text = f"It held the activations of {most_held} examples at once. Only `backward()` releases a piece's."
        return Feedback(False, text, bars, "examples")
    text = f"With {BATCH} examples in pieces of {PIECE}, the gradient is {error:.2%} off the whole batch's."
    return Feedback(error < TOLERANCE, text, bars, "examples")
