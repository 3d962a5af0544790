"""`watch`: measure a command, a function, a running process or a block of code, without getting in its way."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, overload

import psutil

from devicelab.base.errors import LabError
from devicelab.base.files import temporary_folder
from devicelab.display.output_area import live_output, show_once, working
from devicelab.experiment.keeper import Keeper
from devicelab.experiment.script import SCRIPT_FILE, Script, name_of, script_for
from devicelab.experiment.tree import GONE
from devicelab.hardware.drivers.nvml import gpu_load
from devicelab.tools.watch.command import watch_command
from devicelab.tools.watch.lines import Line
from devicelab.tools.watch.monitor import Monitor
from devicelab.tools.watch.page import check_page, name_of_command, name_of_process, write_page
from devicelab.tools.watch.watched import Watched

File = str | Path | None

POLL_SECONDS = 0.1


class Watching:
    """Measures this process during a `with` block. Then it shows the result, which it keeps as `report`."""

    report: Watched

    def __init__(self, lines: bool = False, out: Path | None = None) -> None:
        self._lines, self._out = lines, out

    def __enter__(self) -> "Watching":
        self._stack = contextlib.ExitStack()
        gpus = self._stack.enter_context(gpu_load())
        self._monitor = self._stack.enter_context(Monitor(os.getpid(), gpus, since_now=True, lines=self._lines))
        return self

    def __exit__(self, *_: object) -> None:
        sampler = self._monitor.sampler
        seconds, cpu_seconds = sampler.seconds(), sampler.cpu_seconds()  # before py-spy ends, and its time becomes ours
        self._stack.close()
        if last := sampler.sample():
            self._monitor.after_sample(last)
        self.report = self._monitor.report(None, seconds, cpu_seconds)
        show_once(self.report)
        if self._out:
            write_page(self._out, self.report, "A block of code")


@overload
def watch(*, lines: bool = False, out: File = None) -> Watching: ...
@overload
def watch(*, pid: int, seconds: float | None = None, lines: bool = False, out: File = None) -> Watched: ...
@overload
def watch(
    program: str | Path | Callable[..., object], /, *arguments: object, lines: bool = False, out: File = None
) -> Watched: ...
def watch(
    *command: object, pid: int | None = None, seconds: float | None = None, lines: bool = False, out: File = None
) -> Watched | Watching:
    """Measure the cores, threads, memory and GPU that a program uses, and name what looks wrong.

    A finding on cores needs a run of 3 seconds, and one on growing memory or an idle GPU needs 8. With no command and
    no `pid` it measures a block, as in `with lab.watch() as watching:`, after which the result is `watching.report`.

    Args:
        *command: A program and its arguments, one word each. Or a function and its arguments, which travel to a
            new process as they do for `fresh`.
        pid, seconds: A process that is already running, and how long to watch it. Without `seconds`, that is until
            it ends or you interrupt. It is left running.
        lines: Also find the lines of Python in which the time went, in workers too. Some systems allow only root to.
        out: A file to write the report to, as one web page. It replaces only an earlier such page.

    >>> import sys
    >>> lab.watch(sys.executable, "-c", "raise SystemExit(3)").exit_code
    3
    """
    check_target(command, pid, seconds)
    page = None if out is None else Path(out).expanduser().absolute()
    if page:
        check_page(page)
    if pid is not None:
        process = find_process(pid)
        name = name_of_process(process)
        with working(f"Watching `{name}`"):
            watched = watch_process(process, seconds, lines)
    elif command and callable(command[0]):
        name = name_of(command[0])
        with live_output(name) as output:
            watched = _watch_function(command[0], command[1:], output, lines)
    elif command:
        words = [str(word) for word in command]
        name = name_of_command(words)
        with live_output(name) as output:
            watched = watch_command(words, output=output, lines=lines)
    else:
        return Watching(lines, page)
    if page:
        write_page(page, watched, name)
    return watched


def check_target(command: Sequence[object], pid: int | None, seconds: float | None) -> None:
    if command and isinstance(command[0], list | tuple):
        raise LabError('watch takes the words one by one, as in watch("python", "train.py"), not a list')
    if command and pid is not None:
        raise LabError("watch takes a command or a process id, not both")
    if seconds is not None and pid is None:
        raise LabError("A number of seconds goes only with a process id. A command is watched until it ends.")
    if seconds is not None and not seconds > 0:
        raise LabError(f"The number of seconds must be above zero, not {seconds!r}")


def find_process(pid: int) -> psutil.Process:
    if type(pid) is not int or pid <= 0:
        raise LabError(f"A process id is a whole number above zero, not {pid!r}")
    try:
        process = psutil.Process(pid)
        if _is_alive(process) and process.memory_info().rss:
            return process
    except psutil.AccessDenied:
        raise LabError(f"This system won't let you read process {pid}. Run it as that process's user.") from None
    except (psutil.NoSuchProcess, OverflowError):
        pass
    raise LabError(f"No program is running as process {pid}. `pgrep -af python`, or Task Manager, lists the ids.")


def watch_process(process: psutil.Process, seconds: float | None, lines: bool) -> Watched:
    """Until it ends, or the `seconds` are over, or we are interrupted."""
    with gpu_load() as gpus, Monitor(process.pid, gpus, since_now=True, lines=lines) as monitor:
        with contextlib.suppress(KeyboardInterrupt):
            while monitor.sampler.seconds() < (seconds or math.inf) and _is_alive(process):
                time.sleep(POLL_SECONDS)
        watched_seconds, cpu_seconds = monitor.sampler.seconds(), monitor.sampler.cpu_seconds()
    return monitor.report(None, watched_seconds, cpu_seconds)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(*GONE):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _watch_function(
    function: Callable[..., object], arguments: Sequence[object], output: IO[bytes] | None, lines: bool
) -> Watched:
    """In a process of its own, with its lines named as the learner knows them."""
    script = script_for(function, arguments, {}, measured=False)
    with temporary_folder() as folder, Keeper(folder) as keeper:
        command = [sys.executable, str(script.save_in(folder))]
        watched = watch_command(command, output=output, lines=lines, keeper=keeper)
    return replace(watched, lines=tuple(_at_its_origin(line, script) for line in watched.lines))


def _at_its_origin(line: Line, script: Script) -> Line:
    if not line.file.endswith(SCRIPT_FILE):
        return line
    if line.line not in script.origins:  # one of ours, which imports what the function names, or calls it
        return replace(line, file="start-up", code="")
    place, _, number = script.origins[line.line].rpartition(", line ")
    return replace(line, file=place, line=int(number))
