"""Every use of memory, for `fit`: when it began, when it ended, and what it was for.

Time is counted in ticks, one for each allocation. It is never full, since the question is how much a program needs.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from devicelab.base.files import MIB
from devicelab.standin.blame import Blame
from devicelab.standin.consumers.allocator import Block, new_allocator
from devicelab.standin.events import Allocate, EmptyCache, Event, Free, Label, Moment, Part, Step, TensorSpec

WINDOW_TICKS = 50_000  # dozens of forward passes of a large model
UPDATE = "update"  # in place of an op's name, for all that an optimizer's step makes
WORKSPACE = TensorSpec((), (), "uint8", 1)

Series = np.typing.NDArray[np.float64]  # a figure for each tick


@dataclass(eq=False, slots=True)
class Life:
    part: Part
    size: int  # with the allocator's rounding
    op: str
    tensor: TensorSpec
    in_backward: bool
    with_autograd: bool
    born: int
    died: int | None = None  # the first tick without it


@dataclass(frozen=True)
class Mark:
    tick: int
    moment: Moment
    steps_done: int
    allocated: int


def mib_at_each_tick(lives: list[Life], scale: Callable[[Life], float]) -> Series:
    """What is alive, with each life's size multiplied by its `scale`."""
    changes = [0.0] * (len(lives) + 1)
    for life in lives:
        size = life.size * scale(life)
        changes[life.born] += size
        changes[-1 if life.died is None else life.died] -= size
    return np.cumsum(np.divide(changes[:-1], MIB), dtype=np.float64)


def mib_of(part: Part, lives: list[Life]) -> Series:
    return mib_at_each_tick(lives, lambda life: life.part == part)


class History:
    """`on_steady` is called once a long stretch has needed no more than the one before it."""

    def __init__(self, on_steady: Callable[[], object] = lambda: None) -> None:
        self.pid: int | None = None  # of the process that first used it
        self.lives: list[Life] = []
        self.marks: list[Mark] = []
        self.peak = 0
        self.peak_tick = 0
        self.blame_at_peak: Blame | None = None
        self.least_reserved = 0  # the most that an allocator reserves, if it gives back all it can before it grows
        self._on_steady = on_steady
        self._allocator, self._thrifty = new_allocator(), new_allocator(thrifty=True)
        self._alive: dict[int, tuple[Life, Block, Block]] = {}  # with its block in each allocator
        self._windows: list[tuple[float, float]] = []  # the least and the most that was allocated in each

    def __call__(self, event: Event) -> None:
        match event:
            case Allocate():
                self._allocate(event)
            case Label() if event.id in self._alive:
                self._alive[event.id][0].part = event.part
            case Free() if event.id in self._alive:
                life, block, thrifty_block = self._alive.pop(event.id)
                life.died = len(self.lives)
                self._allocator.free(block)
                self._thrifty.free(thrifty_block)
            case EmptyCache():
                self._allocator.empty_cache()
            case Step():
                self._mark(event)

    def _mark(self, step: Step) -> None:
        if step.moment == "after update" and self.marks:
            for life in self.lives[self.marks[-1].tick :]:  # temporaries, but for the state, whose labels come next
                life.part, life.op = "other", UPDATE
        self.marks.append(Mark(len(self.lives), step.moment, step.done, self._allocator.allocated))

    def _allocate(self, event: Allocate) -> None:
        if self.pid is None:  # by now the script has chosen the allocator's settings
            self.pid, self._allocator, self._thrifty = os.getpid(), new_allocator(), new_allocator(thrifty=True)
        block, thrifty_block = self._allocator.allocate(event.size), self._thrifty.allocate(event.size)
        assert block and thrifty_block  # they have no limit
        tick, tensor = len(self.lives), event.tensor or WORKSPACE
        life = Life(event.part, block.size, event.op, tensor, event.in_backward, event.with_autograd, born=tick)
        self.lives.append(life)
        self._alive[event.id] = (life, block, thrifty_block)
        self.least_reserved = max(self.least_reserved, self._thrifty.reserved)
        allocated = self._allocator.allocated
        if allocated > self.peak:
            self.peak, self.peak_tick, self.blame_at_peak = allocated, tick, event.line
        self._watch_for_steadiness(tick, allocated)

    def _watch_for_steadiness(self, tick: int, allocated: int) -> None:
        if tick % WINDOW_TICKS == 0:
            if len(self._windows) > 1:
                (earlier_low, earlier_high), (low, high) = self._windows[-2:]
                if low <= earlier_low and high <= earlier_high:
                    self._on_steady()
            self._windows.append((math.inf, 0))
        low, high = self._windows[-1]
        self._windows[-1] = (min(low, allocated), max(high, allocated))
