"""`watch`: measure a command, a function, a running process or a block of code, without getting in its way."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import overload

from devicelab.base.errors import LabError
from devicelab.display.output_area import live_output, show_once, working
from devicelab.experiment.script import name_of
from devicelab.hardware.drivers.nvml import gpu_load
from devicelab.tools.watch.command import watch_command
from devicelab.tools.watch.function import watch_function
from devicelab.tools.watch.monitor import Monitor
from devicelab.tools.watch.names import name_of_command, name_of_process
from devicelab.tools.watch.page import check_page, write_page
from devicelab.tools.watch.running import find_process, watch_process
from devicelab.tools.watch.watched import Watched

File = str | Path | None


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
            self._monitor.look_closer(last)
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
            watched = watch_function(command[0], command[1:], output, lines)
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
