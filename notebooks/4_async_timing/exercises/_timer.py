"""The check that clock_ms and event_ms share: have the answer time work whose length is known."""

import time
from collections.abc import Callable

import devicelab as lab
from devicelab.lesson.feedback import Feedback

WORK_SECONDS = 0.1
SLOW_SECONDS = 1.0  # of a slow first call, and of the work that is queued already
MAX_RATIO = 1.4  # under what either adds to a mean of 20 calls, and over a busy machine's delays


def time_known_work(
    timer: Callable[[Callable[[], None]], float], slow_start: bool
) -> tuple[object, float]:
    """Return the timer's reading, and the milliseconds that an ordinary call really took."""
    from devicelab.standin.device import DEVICE

    lab.use_gpu(stand_in=True)  # even beside a real GPU, so that all learners get the same check
    needs_warm_up = slow_start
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


def check(answer: Callable[..., float], slow_start: bool) -> Feedback:
    your_ms, real_ms = lab.fresh(time_known_work, answer, slow_start).value
    if not isinstance(your_ms, int | float):
        text = f"It should return a number of milliseconds, and it returned {your_ms!r}."
        return Feedback(False, text)
    bars = {"yours": your_ms, "one call, on the stand-in": real_ms}
    if real_ms / MAX_RATIO < your_ms < real_ms * MAX_RATIO:
        return Feedback(True, "That is the work's own time.", bars, "ms")
    if your_ms < real_ms:
        return Feedback(False, "Too short: is it in ms, and did the work finish?", bars, "ms")
    return Feedback(False, "Too long: what else ran while the clock did?", bars, "ms")
