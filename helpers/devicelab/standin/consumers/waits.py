"""The list of waits, each with the training step in which it came."""

from collections.abc import Callable
from dataclasses import dataclass

from devicelab.standin.blame import Blame
from devicelab.standin.events import Event, Step, Wait


@dataclass(frozen=True)
class WaitInStep:
    kind: str  # a key of syncs/waits.toml
    blame: Blame
    step: int  # the one under way, from 1. Before the first backward pass it is 0


class Waits:
    """Each goes to `record` at once, since a script may be killed before it can sum up."""

    def __init__(self, record: Callable[[WaitInStep], None]) -> None:
        self._record, self._step = record, 0

    def __call__(self, event: Event) -> None:
        match event:
            case Step():
                self._step = event.done + 1
            case Wait():
                self._record(WaitInStep(event.context or event.kind, event.line, self._step))
