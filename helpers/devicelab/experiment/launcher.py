"""The one launcher: start a child process, have a keeper guard it, wait for it, and end it with its family."""

import contextlib
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import psutil

from devicelab.base.errors import LabError
from devicelab.experiment.keeper import Keeper, kill_all

POLL_SECONDS = 0.1  # Windows lets no interrupt into a wait, so a long one is many short ones

CRASHES = {
    "SIGSEGV": "touched memory that was not its own (a segmentation fault)",
    "SIGABRT": "was aborted by a library that met a fatal error",
    "SIGILL": "ran an instruction that this processor lacks",
    "SIGBUS": "lost memory that it had mapped (a bus error, often from a full /dev/shm)",
    "SIGFPE": "hit an arithmetic fault in compiled code",
}
# Windows has no fatal signals. It ends such a process with a status from ntstatus.h.
WINDOWS_STATUSES = {
    0xC0000005: "SIGSEGV",  # access violation
    0xC0000006: "SIGBUS",  # in-page error
    0xC000001D: "SIGILL",
    0xC0000094: "SIGFPE",  # integer division by zero
    0xC00000FD: "SIGSEGV",  # stack overflow
    0xC000013A: "SIGINT",  # Ctrl-C
    0xC0000374: "SIGABRT",  # heap corruption
    0xC0000409: "SIGABRT",  # fail fast, which is what abort() does
}


class Child:
    """Takes over a `process` that has been started. Should we be killed, it runs on, unless there is a `keeper`."""

    def __init__(self, process: subprocess.Popen[bytes], keeper: Keeper | None) -> None:
        self.process = process
        self._root: list[psutil.Process] = []  # taken now, since its id may go to a stranger once it has ended
        with contextlib.suppress(psutil.NoSuchProcess):  # Windows keeps no trace of a command that has already ended
            self._root.append(psutil.Process(process.pid))
        if keeper:
            keeper.guard_pid(process.pid)

    def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        """Wait for it to end, or `until` to be true. An interrupt gets through on any system."""
        while self.process.returncode is None and not until():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(POLL_SECONDS)

    def kill(self, workers: Iterable[psutil.Process] = ()) -> None:
        """End it with its descendants, any process group that it leads, and `workers` that may have left both."""
        kill_all([*self._root, *workers])
        self.process.wait()


def launch(command: Sequence[str], keeper: Keeper | None, **options: Any) -> Child:
    """Start the program that a shell would find. `options` are Popen's."""
    program, *arguments = command
    if sys.platform == "win32":  # it looks beside the running interpreter first, so "python" would leave the venv
        program = shutil.which(program, path=options.get("env", {}).get("PATH")) or program
    try:
        process = subprocess.Popen([program, *arguments], **options)
    except OSError as error:
        raise LabError(f"Can't start {command[0]}: {error.strerror}") from None
    return Child(process, keeper)


def signal_name(status: int) -> str | None:
    """The signal that ended a process with this `returncode`, or on Windows the one that is most like the cause."""
    return ({-number: number.name for number in signal.Signals} | WINDOWS_STATUSES).get(status)
