"""What a program does on the GPU, as plain data. The adapter emits it, and each consumer reads it."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from devicelab.standin.blame import Blame

Part = Literal["weights", "gradients", "optimizer", "activations", "other"]
Moment = Literal["backward", "after backward", "update", "after update"]


@dataclass(frozen=True, slots=True)
class TensorSpec:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str  # as in "float32"
    element_bytes: int


@dataclass(frozen=True, slots=True)
class Op:
    """An op that is no view, by PyTorch's name for it. A copy between the two sides is an "upload" or a "download"."""

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    line: Blame
    is_extra: bool = False  # whether only the stand-in needs it, as a step of what is one kernel on a GPU
    work: Callable[[], object] | None = field(default=None, compare=False)  # its arithmetic, if that is still to do


@dataclass(frozen=True, slots=True)
class Allocate:
    id: int
    size: int  # in bytes, before the allocator's rounding
    line: Blame
    part: Part = "other"
    tensor: TensorSpec | None = None  # None for a workspace
    op: str = ""
    in_backward: bool = False
    with_autograd: bool = False


@dataclass(frozen=True, slots=True)
class Label:
    """What an allocation is for has become known, as when a tensor is made a parameter."""

    id: int
    part: Part


@dataclass(frozen=True, slots=True)
class Free:
    id: int


@dataclass(frozen=True, slots=True)
class EmptyCache:
    pass


@dataclass(frozen=True, slots=True)
class Wait:
    """The host waits for the GPU. Both words are keys of syncs/waits.toml."""

    kind: str
    line: Blame
    context: str = ""  # what a library was doing, if that has advice of its own


@dataclass(frozen=True, slots=True)
class Step:
    """A training step has come to this moment."""

    moment: Moment
    done: int  # how many steps are complete


@dataclass(frozen=True, slots=True)
class Remark:
    """Something that bears on how far the run can be trusted, such as "compile"."""

    topic: str
    line: Blame


Event = Op | Allocate | Label | Free | EmptyCache | Wait | Step | Remark
Consumer = Callable[[Event], None]


class EventStream:
    """It calls its consumers in order, on the program's own thread. If one raises, the later ones hear nothing."""

    def __init__(self) -> None:
        self.consumers: list[Consumer] = []
        self.deferred: deque[Event] = deque()  # from a destructor, which may run in the middle of any consumer

    def emit(self, event: Event) -> None:
        if self.deferred:
            self.flush()
        self._deliver(event)

    def flush(self) -> None:
        while True:
            try:
                event = self.deferred.popleft()
            except IndexError:
                return
            self._deliver(event)

    def _deliver(self, event: Event) -> None:
        for consumer in self.consumers:
            consumer(event)

    @contextlib.contextmanager
    def subscribed(self, consumer: Consumer) -> Iterator[None]:
        self.consumers.append(consumer)
        try:
            yield
        finally:
            self.consumers.remove(consumer)


EVENTS = EventStream()
