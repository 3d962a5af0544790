"""Ends the processes that we started and removes their folder, even if the kernel or the command is killed.

It runs as a script beside them and reads process ids on standard input. It clears up at an empty line, which says
that the work is over, or when the pipe closes because its owner has died.
"""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil

# For Popen. Jupyter interrupts and kills the kernel's whole process group, which the keeper must outlive.
OWN_GROUP: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
SAFE_PATH = ["-P"] if sys.version_info >= (3, 11) else []  # so that no stray file is imported in place of a module


class Keeper:
    """The owner's end of the pipe. Leaving the `with` block waits for the keeper to clear up.

    With `grace_seconds`, the processes are first asked to end, and get that long to do so.
    """

    def __init__(self, folder: Path | None = None, grace_seconds: float = 0) -> None:
        command = [sys.executable, *SAFE_PATH, __file__, str(folder or ""), str(grace_seconds)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, **OWN_GROUP)
        self.pid = self._process.pid
        self._guarded: set[int] = set()

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate(b"\n")  # closing the pipe is not enough: a fork may hold it open

    def guard_pid(self, pid: int) -> None:
        assert self._process.stdin
        if pid not in self._guarded:
            self._guarded.add(pid)
            with contextlib.suppress(OSError):
                os.write(self._process.stdin.fileno(), f"{pid}\n".encode())


def kill_all(processes: list[psutil.Process]) -> None:
    """The first of them leads the process group, which also holds any worker too new to have been seen."""
    # Another keeper among them has a folder of its own to remove, and then ends by itself.
    doomed = [process for process in _with_descendants(processes) if not _is_a_keeper(process)]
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


def _with_descendants(processes: list[psutil.Process]) -> set[psutil.Process]:
    found = set(processes)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return found


def _is_a_keeper(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        return __file__ in process.cmdline()
    return False


def main(folder: str, grace_seconds: float) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to every process of a job at once
    processes = []
    while line := sys.stdin.readline().strip():
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(int(line)))
    if grace_seconds:
        family = _with_descendants(processes)  # now, while they still have their parents
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        psutil.wait_procs(processes, timeout=grace_seconds)
        processes += family
    kill_all(processes)
    if folder:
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
    main(sys.argv[1], float(sys.argv[2]))
