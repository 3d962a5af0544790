"""Return a step's loss and the next batch, but let the GPU work while the host loads."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import devicelab as lab
from devicelab.lesson.feedback import Feedback

if TYPE_CHECKING:
    from torch import Tensor

HINTS = (
    "The GPU can only work during the loading if it was given its work before, and is waited for after.",
    "`launch()` returns at once. It is `.item()` that waits, and the two need not share a line.",
)
PART_SECONDS = 0.3  # of the step and of the loading, each of which is played by a sleep


def starter(launch: Callable[[], "Tensor"], load_next: Callable[[], str]) -> tuple[float, str]:
    loss = launch().item()
    batch = load_next()
    return loss, batch


def solution(launch: Callable[[], "Tensor"], load_next: Callable[[], str]) -> tuple[float, str]:
    loss = launch()
    batch = load_next()
    return loss.item(), batch


def wrong(launch: Callable[[], "Tensor"], load_next: Callable[[], str]) -> tuple[float, str]:
    batch = load_next()
    loss = launch().item()
    return loss, batch


def wrong_copies_first(launch: Callable[[], "Tensor"], load_next: Callable[[], str]) -> Any:
    loss = launch().cpu()
    batch = load_next()
    return loss.item(), batch


def wrong_tensor(launch: Callable[[], "Tensor"], load_next: Callable[[], str]) -> Any:
    return launch(), load_next()


def right_thread(launch: Callable[[], "Tensor"], load_next: Callable[[], str]) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        batch = pool.submit(load_next)
        return launch().item(), batch.result()


def start_times(step: Callable[..., object]) -> tuple[list[float], list[float], bool]:
    """Return when the GPU began each step, when the host began each load, and whether the result is right."""
    import torch

    from devicelab.standin.device import DEVICE

    lab.use_gpu(stand_in=True)  # even beside a real GPU, so that all learners get the same check
    steps: list[float] = []
    loads: list[float] = []

    def take_time(starts: list[float]) -> None:
        starts.append(time.perf_counter())
        time.sleep(PART_SECONDS)

    def launch() -> "Tensor":
        DEVICE.queue.launch("step", lambda: take_time(steps))
        return torch.ones(3, device="cuda").sum()

    def load_next() -> str:
        take_time(loads)
        return "batch"

    result = step(launch, load_next)
    torch.cuda.synchronize()
    is_right = isinstance(result, tuple) and result == (3.0, "batch") and type(result[0]) is float
    return steps, loads, is_right


def check(answer: Callable[..., object]) -> Feedback:
    steps, loads, is_right = lab.fresh(start_times, answer).value
    if not is_right:
        text = "It should still return the loss as a Python float, and then the batch."
        return Feedback(False, text)
    if len(steps) != 1 or len(loads) != 1:
        return Feedback(False, "It should call `launch` once, and `load_next` once.")
    share = max(1 - abs(steps[0] - loads[0]) / PART_SECONDS, 0)
    text = f"The stand-in GPU had work during {share:.0%} of the loading."
    return Feedback(share > 0.5, text)
