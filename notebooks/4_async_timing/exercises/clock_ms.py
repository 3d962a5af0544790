"""Return the milliseconds that one ordinary call of `work` takes. Its first is slow, and the queue is not empty."""

from collections.abc import Callable

import devicelab as lab
from devicelab.lesson.exercise_file import Edits
from devicelab.lesson.feedback import Feedback

HINTS = (
    "Three things are missing: a warm-up, and two waits.",
    "The warm-up is queued work too.",
)
WORK_SECONDS = 0.1
SLOW_SECONDS = 1.0  # of a slow first call, and of the work that is queued already
MAX_RATIO = 1.4  # under what either adds to a mean of 20 calls, and over a busy machine's delays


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


def time_known_work(timer: Callable[[Callable[[], None]], float]) -> tuple[object, float]:
    """Return the timer's reading, and the milliseconds that an ordinary call really took."""
    import time

    from devicelab.standin.device import DEVICE

    lab.use_gpu(stand_in=True)  # even beside a real GPU, so that all learners get the same check
    needs_warm_up = True
    real_seconds = WORK_SECONDS  # this stands if the timer makes no ordinary call

    def kernel() -> None:
        nonlocal needs_warm_up, real_seconds
        if needs_warm_up:
            needs_warm_up = False
            time.sleep(SLOW_SECONDS)
        else:
            start = time.perf_counter()
            time.sleep(WORK_SECONDS)
            real_seconds = time.perf_counter() - start

    DEVICE.queue.launch("earlier work", lambda: time.sleep(SLOW_SECONDS))
    reading = timer(lambda: DEVICE.queue.launch("work", kernel))
    DEVICE.queue.drain()
    return reading, real_seconds * 1000


def check(answer: Callable[..., float]) -> Feedback:
    your_ms, real_ms = lab.fresh(time_known_work, answer).value
    if not isinstance(your_ms, int | float):
        text = f"It should return a number of milliseconds, and it returned {your_ms!r}."
        return Feedback(False, text)
    bars = {"yours": your_ms, "one call, on the stand-in": real_ms}
    if real_ms / MAX_RATIO < your_ms < real_ms * MAX_RATIO:
        return Feedback(True, "That is the work's own time.", bars, "ms")
    if your_ms < real_ms:
        return Feedback(False, "Too short: is it in ms, and did the work finish?", bars, "ms")
    return Feedback(False, "Too long: what else ran while the clock did?", bars, "ms")
