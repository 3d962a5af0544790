"""Ends an experiment's processes and removes its folder, even if the kernel that started them is killed.

It runs as a script beside the experiment and reads process ids on standard input. That pipe closes when the
experiment is over or when the kernel dies, whichever comes first.
"""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psutil

# For Popen. Jupyter interrupts and kills the kernel's whole process group, which the keeper must outlive.
OWN_GROUP: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
SAFE_PATH = ["-P"] if sys.version_info >= (3, 11) else []  # so that no stray file is imported in place of a module


class Keeper:
    """The kernel's end of the pipe. Leaving the `with` block waits for the keeper to clear up."""

    def __init__(self, folder: Path) -> None:
        command = [sys.executable, *SAFE_PATH, __file__, str(folder)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, **OWN_GROUP)
        self._guarded: set[int] = set()

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def guard(self, processes: Iterable[psutil.Process]) -> None:
        assert self._process.stdin
        for process in processes:
            if process.pid not in self._guarded:
                self._guarded.add(process.pid)
                with contextlib.suppress(OSError):
                    os.write(self._process.stdin.fileno(), f"{process.pid}\n".encode())


def wait_for(process: subprocess.Popen[bytes]) -> int:
    """Its exit status. Windows lets no interrupt into a wait, so this is many short ones."""
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(timeout=0.2)


def end_all(processes: list[psutil.Process]) -> None:
    """The first of them leads the process group, which also holds any worker too new to have been seen."""
    doomed = set(processes)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            doomed.update(process.children(recursive=True))
    if sys.platform != "win32" and processes:
        leader = processes[0]
        if leader.is_running() or not psutil.pid_exists(leader.pid):  # otherwise its id now belongs to a stranger
            with contextlib.suppress(OSError):
                os.killpg(leader.pid, signal.SIGKILL)
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()
    if sys.platform == "win32":  # Windows can't remove a folder while a dying process has a file open in it
        psutil.wait_procs(doomed, timeout=3)


def main(folder: str) -> None:
    processes = []
    for line in sys.stdin:
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(int(line)))
    end_all(processes)
    _remove(folder)


def _remove(folder: str) -> None:
    """An overlay mount leaves a folder that nobody may open, and a script may leave one that is read-only."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
