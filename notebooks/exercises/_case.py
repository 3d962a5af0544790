"""The check that the cases share: the job learns the same, the complaint is gone, and the cause is named.

A job is held against the case's own solution, run just before and just after it in the same process. So the
machine's speed does not decide the verdict.
"""

import gc
import math
import re
import time
from collections.abc import Callable
from typing import Any

import devicelab as lab
from devicelab.lesson.exercise_file import load
from devicelab.lesson.feedback import Feedback

Job = Callable[[], Any]
Measure = Callable[
    [Job], tuple[list[float], float]
]  # runs a job, and gives its losses and a figure
Criterion = Callable[[float, float], bool]  # is the figure good enough, beside the solution's?

SUSPECTS = (
    "arithmetic",
    "bandwidth",
    "hidden sync",
    "leak",
    "needless gradients",
    "overhead",
    "retracing",
    "slow input",
    "the benchmark",
    "the GIL",
    "too many threads",
    "wrong device",
)
TOLERANCE = 1e-3  # float32 sums differ with their order
MAX_SLOWDOWN = 2.5  # a machine's speed can halve between two runs, and each slow starter is over 8
ONE_THREAD = {"OMP_NUM_THREADS": 1, "TF_NUM_INTRAOP_THREADS": 1, "TF_NUM_INTEROP_THREADS": 1}
BRIEF_SECONDS = 0.5
MAX_SECONDS = 180  # several times what the slowest starter takes on a busy machine


def milliseconds(job: Job) -> tuple[list[float], float]:
    """The best of as many runs as fit in half a second, since one hiccup can double a brief job."""
    seconds: list[float] = []
    while sum(seconds) < BRIEF_SECONDS:
        start = time.perf_counter()
        losses = job()
        seconds.append(time.perf_counter() - start)
    return losses, min(seconds) * 1000


def is_about_as_quick(figure: float, sound: float) -> bool:
    return figure < MAX_SLOWDOWN * sound


def run_beside_the_solution(
    answer: Job, name: str, solution: str, measure: Measure
) -> tuple[bool, float, float]:
    """Whether it learns the same, its figure, and the solution's."""
    import numpy as np

    defined: dict[str, Any] = {"lab": lab}
    exec(solution, defined)
    measure(defined[name])  # imports and warm-up
    gc.freeze()  # else one collection of the framework's own objects outlasts a mended job
    expected, before = measure(defined[name])
    losses, figure = measure(answer)
    _, after = measure(defined[name])
    same = np.shape(losses) == np.shape(expected) and np.allclose(losses, expected, rtol=TOLERANCE)
    return bool(same), figure, max(before, after)


def causes_in(text: str) -> list[str]:
    """The suspects that follow "Cause:" on its line, or with no such line, those anywhere in it."""
    line = re.search(r"Cause:(.*)", text, re.IGNORECASE)
    named = "".join(f" {word}" for word in re.findall(r"\w+", line[1] if line else text)).lower()
    stems = {each: each.lower().removeprefix("the ").removesuffix("s") for each in SUSPECTS}
    return [each for each, stem in stems.items() if f" {stem}" in named]


def check(
    answer: Job,
    name: str,
    lesson: str,
    unit: str = "ms for the whole job",
    measure: Measure = milliseconds,
    is_mended: Criterion = is_about_as_quick,
    also: str | None = None,
    no_figure: str = "",
) -> Feedback:
    """`lesson` is what to take away from the case, which is shown once it is solved.

    `also` is a second suspect that describes the fault as fairly as the solution's does.
    `no_figure` says what is wrong with a job for which `measure` gives NaN.
    """
    solution = load(name).solution
    run = lab.fresh(
        run_beside_the_solution,
        answer,
        name,
        solution,
        measure,
        env=ONE_THREAD,
        timeout=MAX_SECONDS,
    )
    same, figure, sound = run.value
    if not same:
        return Feedback(False, "It no longer learns the same: its losses have changed.")
    if math.isnan(figure):
        return Feedback(False, no_figure)
    bars = {"yours": figure, "ours, mended": sound}
    if not is_mended(figure, sound):
        return Feedback(False, "It learns the same, but the complaint still stands.", bars, unit)
    named = causes_in(answer.__doc__ or "")
    if len(named) != 1:
        text = (
            'It is mended. Now name one of the suspects in its docstring, as in "Cause: the GIL".'
        )
        return Feedback(False, text, bars, unit)
    if named[0] not in [*causes_in(solution), also]:
        text = f"It is mended, but the cause was not {named[0]}. What did your change take away?"
        return Feedback(False, text, bars, unit)
    return Feedback(True, f"Solved. {lesson}", bars, unit)
