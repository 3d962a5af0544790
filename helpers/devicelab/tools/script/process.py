"""Put the observer into one of a script's processes, and into each that `multiprocessing` starts from there."""

import contextlib
import importlib
import multiprocessing.process
import multiprocessing.spawn
import os
import pickle
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn

from devicelab.standin.state import STAND_IN
from devicelab.standin.stream import Stream
from devicelab.tools.sandbox.milestones import mark_first_result, mark_first_use
from devicelab.tools.sandbox.working_copy import COPY_ROOT
from devicelab.tools.script.blame import blame, describe_error
from devicelab.tools.script.job import JOB_FILE, STOP_FILE, Failure, Job, write_event
from devicelab.tools.script.remarks import Remark, once_for_each_topic
from devicelab.tools.script.step_counter import StepCounter
from devicelab.tools.script.wrap import wrap

MILESTONES = {"first-use": mark_first_use, "memory-read": mark_first_use, "first-result": mark_first_result}


class ObservedProcess:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.job: Job = pickle.loads((folder / JOB_FILE).read_bytes())
        self.steps = StepCounter(self.job.steps, self.stop)
        self.steps.start()
        self.steps.follow_backward_passes()
        self.lasting = contextlib.ExitStack()  # for what an observer sets up. It is never closed
        STAND_IN.on_remark = once_for_each_topic(self._on_remark)
        STAND_IN.is_sandboxed = self.job.sandbox
        # A step is a result too, since a run that is cut short is no real one.
        self.steps.listeners.append(lambda *_: STAND_IN.remark("first-result"))
        self._summarize = importlib.import_module(self.job.observer).observe(self)

    def _on_remark(self, remark: Remark) -> None:
        self.write(remark)
        if self.job.sandbox and remark.topic in MILESTONES:
            MILESTONES[remark.topic](self.folder)

    def write(self, event: object) -> None:
        if event is not None:
            write_event(self.folder, event)

    def finish(self) -> None:
        self.write(self._summarize())

    def stop(self) -> NoReturn:
        """End the whole script. An exception would not do: scripts catch them, and then save a checkpoint."""
        self.finish()
        sys.stdout.flush()
        sys.stderr.flush()
        (self.folder / STOP_FILE).touch()
        while True:
            threading.Event().wait()


def attach(folder: Path) -> ObservedProcess:
    process = ObservedProcess(folder)
    if STAND_IN.is_on:
        os.environ["USE_HUB_KERNELS"] = "NO"  # or transformers would download CUDA kernels, which only a card can run
    multiprocessing.current_process()._config["tempdir"] = str(folder)  # type: ignore[attr-defined]  # it may be killed
    if COPY_ROOT:
        _meet_in_a_file(folder)
    _follow_into_spawned(folder)
    _finish_children(process)
    _report_failed_threads(process)
    sys.addaudithook(_remark_on_other_programs)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_allow_gpu_if_unused)
    return process


def _meet_in_a_file(folder: Path) -> None:
    """With no network of its own, `init_process_group` would try its TCP server for ten minutes."""
    import torch.distributed as dist

    def create_store(_: Any, host: str, port: int, *args: Any, **kwargs: Any) -> Any:
        return dist.FileStore(str(folder / f"store-{port}"))  # type: ignore[attr-defined]

    if dist.is_available():
        wrap(importlib.import_module("torch.distributed.rendezvous"), "_create_c10d_store", create_store)


class _AttachOnArrival:
    """A spawned process unpickles this before it imports the script."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        return attach, (self.folder,)


def _follow_into_spawned(folder: Path) -> None:
    def get_preparation_data(original: Any, name: str) -> dict[str, Any]:
        return {**original(name), "devicelab": _AttachOnArrival(folder)}

    wrap(multiprocessing.spawn, "get_preparation_data", get_preparation_data)


def _finish_children(process: ObservedProcess) -> None:
    """A child runs no exit handlers, and a script may never look at how its children ended."""

    def bootstrap(original: Any, child: Any, *args: Any, **kwargs: Any) -> int:
        status: int = original(child, *args, **kwargs)
        if status:
            process.write(Failure(f"Its child process {child.name} ended with status {status}"))
        process.finish()
        return status

    wrap(multiprocessing.process.BaseProcess, "_bootstrap", bootstrap)


def _report_failed_threads(process: ObservedProcess) -> None:
    def excepthook(original: Any, failure: threading.ExceptHookArgs) -> None:
        original(failure)
        if isinstance(failure.exc_value, Exception):
            process.write(Failure(f"One of its threads failed. {describe_error(failure.exc_value)}"))

    wrap(threading, "excepthook", excepthook)


def _remark_on_other_programs(event: str, _: tuple[Any, ...]) -> None:
    if event in ("os.system", "subprocess.Popen"):
        found = blame(traceback.walk_stack(sys._getframe()))
        if found.place.line and not (found.called_from or found.in_pytorch):  # libraries ask `git` all the time
            STAND_IN.remark("other-program")


def _allow_gpu_if_unused() -> None:
    """As with CUDA, a forked process may use the GPU if its parent has not yet."""
    if not STAND_IN.memory.is_used:
        STAND_IN.stream = Stream()
