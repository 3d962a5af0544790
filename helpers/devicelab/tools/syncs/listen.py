"""Hear each wait in this process, on the card or on the stand-in: for a block of code, or for a whole script."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType

from devicelab.builds.installed import why_cards_go_unused
from devicelab.display.output_area import working
from devicelab.standin.memory import Memory, ModelledCard
from devicelab.standin.state import STAND_IN
from devicelab.standin.use_gpu import import_torch
from devicelab.tools.script.blame import INSTALLED, OWN_FOLDER, blame
from devicelab.tools.script.process import ObservedProcess
from devicelab.tools.script.step_counter import StepCounter
from devicelab.tools.syncs.real_card import listening_to_card
from devicelab.tools.syncs.report import SyncReport
from devicelab.tools.syncs.tally import Wait, tally

# A wait inside a library's function of one of these names is of a kind that has its own advice.
KIND_BY_FUNCTION = {
    "_apply": "move",
    "load_state_dict": "move",
    "_load": "move",
    "save": "save",
    "save_file": "save",
    "save_pretrained": "save",
    "_maybe_opt_step": "scaler",
}


@dataclass(frozen=True)
class Began:
    stand_in: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Progress:
    """A process has used the GPU, and has come this far."""

    steps: int


def empty_report() -> SyncReport:
    """Decide between the card and the stand-in without starting CUDA, so that the code can still choose its card.

    `is_available` would start the driver, which then never reads CUDA_VISIBLE_DEVICES again. `device_count` asks NVML.
    """
    notes = why_cards_go_unused("torch")
    stand_in = STAND_IN.is_on or bool(notes) or not import_torch().cuda.device_count()
    return SyncReport(stand_in=stand_in, notes=notes)


@contextlib.contextmanager
def listen() -> Iterator[SyncReport]:
    """The report is filled when the block ends, however it ends."""
    with working("Starting PyTorch"):
        report = empty_report()
        steps = StepCounter()
        steps.start()
    waits: list[Wait] = []
    with contextlib.closing(steps), _hearing(report.stand_in, steps, waits.append):
        try:
            yield report
        finally:
            report.syncs.extend(tally(waits, steps.done))
            # The report is frozen for its reader, who had to be given it before the block ran.
            vars(report).update(steps=steps.done, used_gpu=bool(waits) or _has_used_gpu(report.stand_in))


def observe(process: ObservedProcess) -> Callable[[], Progress | None]:
    """For the rest of the process, since a script's threads and exit handlers outlive its last line."""
    from devicelab.standin.switch import play_card  # which imports PyTorch

    chosen = empty_report() if process.job.card == ModelledCard() else SyncReport(stand_in=True)
    if chosen.stand_in:
        play_card(Memory(process.job.card), shapes_only=False)

    def progress() -> Progress | None:
        return Progress(process.steps.done) if _has_used_gpu(chosen.stand_in) else None

    def record(wait: Wait) -> None:
        if not chosen.stand_in and wait.kind != "move":  # a real GPU doesn't say which way a copy went
            STAND_IN.remark("first-result")
        process.write(wait)

    process.write(Began(chosen.stand_in, chosen.notes))
    process.steps.listeners.append(lambda *_: process.write(progress()))  # Ctrl-C leaves no time to sum up
    if not chosen.stand_in:
        import_torch().cuda._lazy_call(lambda: STAND_IN.remark("first-use"))  # for when CUDA starts
    process.lasting.enter_context(_hearing(chosen.stand_in, process.steps, record))
    return progress


def _has_used_gpu(stand_in: bool) -> bool:
    return STAND_IN.memory.is_used if stand_in else bool(import_torch().cuda.is_initialized())


def _hearing(
    stand_in: bool, steps: StepCounter, record: Callable[[Wait], None]
) -> contextlib.AbstractContextManager[None]:
    from devicelab.standin.switch import listening

    def on_wait(kind: str) -> None:
        frames = list(traceback.walk_stack(sys._getframe()))
        record(Wait(_kind_in_context(kind, frames), blame(frames), steps.done + 1 if steps.has_begun else 0))

    return listening(on_wait) if stand_in else listening_to_card(on_wait)


def _kind_in_context(kind: str, frames: list[tuple[FrameType, int]]) -> str:
    for frame, _ in frames:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if function in KIND_BY_FUNCTION and INSTALLED in file and not file.startswith(OWN_FOLDER):
            return KIND_BY_FUNCTION[function]
    return kind
