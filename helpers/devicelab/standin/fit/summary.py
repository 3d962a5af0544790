"""Sum up a history: the peak and its parts, and the step around it."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import get_args

import numpy as np

from devicelab.base.files import MIB
from devicelab.standin.consumers.history import History, Life, Mark, Series, mib_of
from devicelab.standin.events import Part
from devicelab.standin.fit import remedies

MAX_MOMENTS = 400  # more than a plot can show apart
MAX_TENSOR_KINDS = 3
PHASE_AFTER = {"backward": "backward", "update": "update", "after backward": "forward", "after update": "forward"}
PARTS: tuple[Part, ...] = get_args(Part)


@dataclass(frozen=True)
class Timeline:
    """Memory through the step that holds the peak, or through the whole run if that has no steps.

    Attributes:
        mib: For each part, its MiB at up to 400 moments in order. The peak is one of them.
        phases: For each of those moments, "forward", "backward" or "update".
    """

    mib: dict[str, list[float]]
    phases: list[str]


@dataclass(frozen=True)
class Tensors:
    """Those at the peak that one op made, with one shape and type.

    Attributes:
        count, mib: How many there are, and their size together.
        shape, dtype: As in "[8, 1024, 768]" and "float32".
        made_by: PyTorch's name for the op.
    """

    count: int
    mib: float
    shape: str
    dtype: str
    made_by: str


@dataclass(frozen=True)
class Usage:
    peak_mib: float
    parts: dict[str, float]
    reserved_mib: float  # the least with which the allocator would get by
    phase: str
    where: str
    code: str
    called_from: str | None
    activations: tuple[Tensors, ...]
    timeline: Timeline
    savings_mib: dict[str, float]  # by the cause of each remedy, in findings.toml
    steps: int
    step_ends_mib: list[float]
    ops: frozenset[str]  # all that allocated
    has_optimizer: bool


def summarize(history: History, steps: int, has_optimizer: bool) -> Usage:
    lives, tick = history.lives, history.peak_tick
    _set_apart_weight_gradients(lives)
    by_part = {str(part): mib_of(part, lives) for part in PARTS}
    at_peak = [life for life in lives[: tick + 1] if life.died is None or life.died > tick]
    phases = _phase_at_each_tick(history.marks, len(lives))
    step_ends = _step_ends(history.marks)
    first = max((mark.tick for mark in step_ends if mark.tick <= tick), default=0)
    last = min((mark.tick for mark in step_ends if mark.tick > tick), default=len(lives))
    savings = {cause: history.peak / MIB - mib for cause, mib in remedies.peaks_mib(lives, at_peak).items()}
    found = history.blame_at_peak
    assert found
    return Usage(
        peak_mib=history.peak / MIB,
        parts={part: float(mib[tick]) for part, mib in by_part.items()},
        reserved_mib=max(history.least_reserved, history.peak) / MIB,
        phase=phases[tick],
        where=str(found.place),
        code=found.place.code,
        called_from=str(found.called_from) if found.called_from else None,
        activations=_largest_activations(at_peak),
        timeline=_timeline({part: mib[first:last] for part, mib in by_part.items()}, phases[first:last]),
        savings_mib=savings,
        steps=steps,
        step_ends_mib=[mark.allocated / MIB for mark in step_ends],
        ops=frozenset(life.op for life in lives),
        has_optimizer=has_optimizer,
    )


def _set_apart_weight_gradients(lives: list[Life]) -> None:
    """A weight's gradient that is yet to be cast, or added to the stored one, does not grow with the batch."""
    shapes = {tuple(sorted(life.tensor.shape)) for life in lives if life.part == "weights"}
    for life in lives:
        is_gradient = life.in_backward and not life.with_autograd and tuple(sorted(life.tensor.shape)) in shapes
        if is_gradient and life.part == "activations":
            life.part = "gradients"


def _phase_at_each_tick(marks: list[Mark], ticks: int) -> list[str]:
    phases: list[str] = []
    phase = "forward"
    for mark, following in itertools.zip_longest(marks, marks[1:]):
        phases += [phase] * (mark.tick - len(phases))
        phase = PHASE_AFTER[mark.moment]
        if following and following.moment == "after update":
            phase = "update"
        elif following and following.moment == "backward":  # even inside the optimizer's step, given a closure
            phase = "forward"
    return phases + [phase] * (ticks - len(phases))


def _step_ends(marks: list[Mark]) -> list[Mark]:
    ends = {mark.steps_done: mark for mark in reversed(marks) if mark.steps_done}
    return list(reversed(ends.values()))


def _timeline(by_part: dict[str, Series], phases: list[str]) -> Timeline:
    total = np.sum(list(by_part.values()), axis=0)
    stretches = np.array_split(np.arange(len(total)), min(len(total), MAX_MOMENTS))
    highest = [stretch[total[stretch].argmax()] for stretch in stretches]
    return Timeline({part: mib[highest].tolist() for part, mib in by_part.items()}, [phases[at] for at in highest])


def _largest_activations(at_peak: list[Life]) -> tuple[Tensors, ...]:
    groups = defaultdict(list)
    for life in at_peak:
        if life.part == "activations":
            groups[str(list(life.tensor.shape)), life.tensor.dtype, life.op.strip("_")].append(life)
    found = [Tensors(len(same), sum(life.size for life in same) / MIB, *kind) for kind, same in groups.items()]
    return tuple(sorted(found, key=lambda tensors: -tensors.mib)[:MAX_TENSOR_KINDS])
