"""All that the stand-in remembers. This module does not import PyTorch, so asking whether it is on costs nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from devicelab.standin.memory import Memory, ModelledCard
from devicelab.standin.stream import Stream

_INHERITED = object()  # marks a patched name that its owner did not itself have


@dataclass
class StandIn:
    """The stand-in's state. It patches PyTorch for the whole process, so there is exactly one: `STAND_IN`."""

    stream: Stream = field(default_factory=Stream)  # replaced only after a failure, so tensors outlive a switch off
    listeners: list[Callable[[str], None]] = field(default_factory=list)  # told the kind of every wait
    patches: list[tuple[Any, str, Any]] = field(default_factory=list)  # (owner, name, original)
    known_shapes: dict[Any, Any] = field(default_factory=dict)  # of results, by the op and its arguments' shapes
    on_before_blocks: bool = False  # whether it was on when the first of the listeners came
    libraries: list[Any] = field(default_factory=list)  # which hold the kernels that it has given to PyTorch's ops
    cast_weights: dict[Any, Any] = field(default_factory=dict)  # autocast's cache
    memory: Memory = field(default_factory=lambda: Memory(ModelledCard()))
    shapes_only: bool = False
    host_weight_bytes: int = 0  # of the weights on the host that were left their values, with `shapes_only`
    is_sandboxed: bool = False  # whether the system keeps made-up values out of the user's files
    card_is_fixed: bool = False  # whether `fit` chose the card, so that the program's own `use_gpu` must leave it
    on_remark: Callable[[str], None] | None = None

    @property
    def is_on(self) -> bool:
        return bool(self.patches)

    def report_wait(self, kind: str) -> None:
        """`kind` is a key of tools/syncs/waits.toml."""
        if kind != "upload":
            self.remark("first-result")
        for listener in self.listeners:
            listener(kind)

    def remark(self, topic: str) -> None:
        """Tell of something that bears on how far the figures can be trusted, such as "compile"."""
        if self.on_remark:
            self.on_remark(topic)

    def start_stream(self) -> None:
        if self.stream.failure:
            self.stream.stop()
            self.stream = Stream()
        self.stream.start()

    def patch(self, owner: Any, replacements: Mapping[str, Any]) -> None:
        for name, replacement in replacements.items():
            self.patches.append((owner, name, vars(owner).get(name, _INHERITED)))
            setattr(owner, name, replacement)

    def switch_off(self) -> None:
        """Put PyTorch back as it was, let the queued work finish, and end the worker thread."""
        while self.patches:
            owner, name, original = self.patches.pop()
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
        while self.libraries:
            self.libraries.pop()._destroy()
        self.cast_weights.clear()
        self.memory, self.shapes_only, self.host_weight_bytes = Memory(ModelledCard()), False, 0
        self.stream.stop()


STAND_IN = StandIn()
