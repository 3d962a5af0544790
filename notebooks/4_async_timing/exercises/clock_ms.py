"""Return the milliseconds that one ordinary call of `work` takes. Its first is slow, and the queue is not empty."""

from collections.abc import Callable
from pathlib import Path

from devicelab.lesson.exercise_file import Edits, shared_check
from devicelab.lesson.feedback import Feedback

HINTS = (
    "Three things are missing: a warm-up, and two waits.",
    "The warm-up is queued work too.",
)


def starter(work: Callable[[], None]) -> float:
    import time

    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def solution(work: Callable[[], None]) -> float:
    import time

    import torch

    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000


def wrong_mean_without_warm_up(work: Callable[[], None]) -> float:
    import time

    import torch

    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(10):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / 10


def right_benchmark(work: Callable[[], None]) -> float:
    from torch.utils.benchmark.utils.timer import Timer

    return Timer("work()", globals={"work": work}).timeit(3).median * 1000


wrong = Edits({"torch.cuda.synchronize()\n    start": "start"}, base="solution")
wrong_no_last_wait = Edits({"torch.cuda.synchronize()\n    return": "return"}, base="solution")


def check(answer: Callable[..., float]) -> Feedback:
    check_timer = shared_check(Path(__file__).with_name("_timer.py"))
    return check_timer(answer, slow_start=True)
