"""Return the cores used while `work()` runs, counting the work of other threads too."""

import hashlib
import threading
import time
from collections.abc import Callable

import devicelab as lab
from devicelab.lesson.exercise_file import Edits
from devicelab.lesson.feedback import Feedback

HINTS = (
    "Read two clocks before `work()` and again after it. `time.perf_counter()` is the one on the wall.",
    "`time.process_time()` adds up the CPU time of every thread. `time.thread_time()` sees only the caller's.",
)

WORK_SECONDS = 0.4  # far from 1, where CPU seconds would pass for cores
TOLERANCE_CORES = 0.12  # the reading from outside starts and ends a moment apart from the answer's


def starter(work: Callable[[], None]) -> object:
    work()
    return ...  # CPU seconds over wall seconds


def solution(work: Callable[[], None]) -> float:
    import time

    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return (time.process_time() - cpu) / (time.perf_counter() - wall)


def wrong_since_the_start(work: Callable[[], None]) -> float:
    import time

    wall = time.perf_counter()
    work()
    return time.process_time() / (time.perf_counter() - wall)


def wrong_cpu_seconds(work: Callable[[], None]) -> float:
    import time

    cpu = time.process_time()
    work()
    return time.process_time() - cpu


def right_os_times(work: Callable[[], None]) -> float:
    import os
    import timeit

    before = os.times()
    seconds = timeit.timeit(work, number=1)
    after = os.times()
    return (after.user + after.system - before.user - before.system) / seconds


wrong = Edits(
    {
        "time.process_time(),": "time.thread_time(),",
        "(time.process_time() - cpu)": "(time.thread_time() - cpu)",
    },
    base="solution",
)
wrong_percent = Edits({"return (": "return 100 * ("}, base="solution")


def sleep() -> None:
    time.sleep(WORK_SECONDS)


def keep_hashing() -> None:
    block = bytes(2**20)
    deadline = time.perf_counter() + WORK_SECONDS
    while time.perf_counter() < deadline:
        hashlib.sha256(block)


def hash_on_a_thread() -> None:
    thread = threading.Thread(target=keep_hashing)
    thread.start()
    thread.join()


def try_the_meter(meter: Callable[[Callable[[], None]], float]) -> dict[str, float]:
    readings = {}
    for name, work in {
        "a sleep": sleep,
        "a busy thread": hash_on_a_thread,
        "a second sleep": sleep,
    }.items():
        with lab.stage(name):
            readings[name] = meter(work)
    return readings


def check(answer: Callable[[Callable[[], None]], float]) -> Feedback:
    run = lab.fresh(try_the_meter, answer)
    bars, errors = {}, []
    for name, reading in run.value.items():
        if not isinstance(reading, int | float):
            return Feedback(False, f"It should return a number, and it returned {reading!r}.")
        measured = run.stages[name].cores_used
        bars[f"{name}: yours"] = reading
        bars[f"{name}: measured"] = measured
        errors.append(abs(reading - measured))
    if all(error < TOLERANCE_CORES for error in errors):
        return Feedback(True, "Your readings match those taken from outside.", bars, "cores")
    return Feedback(False, "Your readings differ from those taken from outside.", bars, "cores")
