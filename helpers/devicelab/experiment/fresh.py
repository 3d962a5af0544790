"""`fresh`: run a function in a new process, and return one record of what it cost."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from devicelab.base.errors import ExperimentError, LabError
from devicelab.base.files import check_room, read_tail, temporary_folder
from devicelab.base.records import Experiment, to_bundle
from devicelab.display.output_area import progress_area
from devicelab.display.text import plural
from devicelab.display.view import Block, Code, Details, Note, View
from devicelab.experiment.environment import environment
from devicelab.experiment.keeper import Keeper
from devicelab.experiment.process import MeasuredProcess, Settings
from devicelab.experiment.recorder import Recorder
from devicelab.experiment.run import Run
from devicelab.experiment.script import Script, name_of, script_for
from devicelab.hardware import probes
from devicelab.hardware.cores import cores as count_cores
from devicelab.hardware.load import idlest
from devicelab.hardware.memory import idle_kernels_advice, memory_limit, room_mib

SPARE_MIB = 100  # left free for the kernel, and for what an experiment takes between two samples
LARGEST_EXPERIMENT_MIB = 1200  # in the course
OVERLAP_NOTE = "Stages overlapped in different threads. Each has its own times, but cores and memory are the process's."

MAX_OPEN_LINES = 15  # longer output is folded away
REDRAW_SECONDS = 0.5  # drawing costs the browser CPU time, which would count as other programs' load


def fresh(
    function: Callable[..., Any] | Sequence[str | Path],
    *arguments: object,
    cores: int | None = None,
    env: Mapping[str, object] | None = None,
    gpu: bool = False,
    timeout: float = 600,
    memory_mib: float | None = None,
    python: str | Path | None = None,
    **keywords: object,
) -> Run:
    """Call `function(*arguments, **keywords)` in a new Python process, and measure it from outside.

    Mark the parts to measure with `with lab.stage(name):` or `for _ in lab.repeat(name):`. The result has each as
    `run[name]`, with its `seconds`, `cores_used`, `threads` and `peak_mib`, and the return value as `run.value`.

    Args:
        function: Anything that can be called. It travels as source, with the functions, classes, imports and values
            that it names. Its return value comes back by pickle, so return no tensor. A list is run as a command,
            which may mark a stage by printing "@begin NAME" and "@end", and reading a line after each.
        *arguments: Functions, plain values (up to 100,000 items, and 10 million characters in a string), and copies of
            any objects that pickle, such as a dataclass, an array or a model on the CPU (up to 256 MiB in all).
        cores: Pin the process to this many cores, the idlest just now. macOS can't.
        env: Variables to set, or to remove with None. Inherited ones that would bend the result are left out.
            Under a container's quota, OMP_NUM_THREADS and TensorFlow's two are set to fit it, unless you name them.
        gpu: Let the process see NVIDIA GPUs. They are hidden otherwise, so that a CPU experiment stays one.
        timeout, memory_mib: Stop it after so many seconds, or above so much memory: by default, what is free.
        python: Another interpreter to run it in, 3.7 or later.
        **keywords: Any other named argument goes to the function, and travels as `arguments` do.

    Raises:
        ExperimentError: It raised an error, crashed, or was stopped.

    >>> def add(count):
    ...     with lab.stage("sum"):
    ...         return sum(range(count))
    >>> run = lab.fresh(add, count=1000, cores=1)
    >>> run.value, list(run), run["sum"].threads >= 1
    (499500, ['sum'], True)
    """
    allowed, pin, notes = _choose_cores(cores)
    variables, environment_notes = environment(env or {}, gpu=gpu, python=python, visible_cores=len(allowed))
    available_mib = room_mib(memory_limit())
    if available_mib < LARGEST_EXPERIMENT_MIB and (advice := idle_kernels_advice()):
        notes.append(f"Memory is short. {advice}")
    memory_mib = memory_mib or max(available_mib - SPARE_MIB, SPARE_MIB)

    script = None
    if isinstance(function, list | tuple) and function and all(isinstance(word, str | Path) for word in function):
        if keywords:
            raise LabError(f"A command takes no named arguments, and fresh has none called {', '.join(keywords)}.")
        name, command = Path(function[0]).name, [str(word) for word in (*function, *arguments)]
    else:
        script = script_for(function, arguments, keywords, import_path=[os.getcwd()] if python else None)
        name, command = name_of(function), [str(python or sys.executable)]
        notes += script.notes
    settings = Settings(script is not None, variables, allowed, pin, timeout, memory_mib)
    with temporary_folder() as folder, Keeper(folder) as keeper, _Progress(name) as progress:
        if script:
            command.append(str(script.save_in(folder)))
        measured = MeasuredProcess(command, settings, folder, keeper)
        try:
            whole = measured.follow(progress.update)
            value = measured.return_value(whole.peak_mib)
        except ExperimentError as error:
            log = read_tail(folder / "log")
            progress.failed(read_tail(folder / "output"), log)
            check_room(folder)
            raise ExperimentError(f"`{name}` did not finish. {_reason(error, script)}", error.kind, log) from None
        if measured.recorder.overlapped:
            notes.append(OVERLAP_NOTE)
        run = Run(
            name=name,
            value=value,
            stages=measured.recorder.stages,
            whole=whole,
            samples=tuple(measured.recorder.sampler.samples),
            output=read_tail(folder / "output"),
            log=read_tail(folder / "log"),
            notes=(*notes, *environment_notes),
        )
        progress.finished(run)
    return run


def _reason(error: ExperimentError, script: Script | None) -> str:
    reason = script.translate(str(error)) if script else str(error)
    if error.kind == "memory":
        reason += f" {idle_kernels_advice()}"
    return reason.rstrip()


def _choose_cores(count: int | None) -> tuple[tuple[int, ...], bool, list[str]]:
    """The cores that the experiment may use, whether to pin it to them, and notes on what could not be done."""
    allowed = count_cores().allowed
    if count is None:
        return allowed, False, []
    if type(count) is not int or count < 1:
        raise LabError(f"cores must be a whole number from 1 up, not {count!r}")
    if not probes.available("affinity"):
        return allowed, False, [f"This system can't pin a process to cores, so cores={count} had no effect."]
    if count > len(allowed):
        return allowed, False, [f"cores={count} is more than the {len(allowed)} allowed here, so it ran on those."]
    return idlest(count, allowed), True, []


class _Progress:
    """Something to watch in a notebook while an experiment runs, and what it printed once it has ended."""

    def __init__(self, name: str) -> None:
        self._name, self._area = name, progress_area()
        self._started_at = time.perf_counter()
        self._shown_at, self._cpu_seconds = self._started_at, 0.0

    def __enter__(self) -> "_Progress":
        self._show([Note(f"Running `{self._name}`: starting")])
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt and self._area:
            self._area.clear()  # whoever catches the interrupt says so

    def _show(self, blocks: list[Block], record: Experiment | None = None) -> None:
        if self._area:
            self._area.show(View(blocks=blocks), to_bundle(record) if record else None)

    def update(self, recorder: Recorder) -> None:
        waited = time.perf_counter() - self._shown_at
        if waited < REDRAW_SECONDS or not recorder.sampler.samples:
            return
        last = recorder.sampler.samples[-1]
        cores = (last.cpu_seconds - self._cpu_seconds) / waited
        self._shown_at, self._cpu_seconds = time.perf_counter(), last.cpu_seconds
        doing = "working" if recorder.stages else "setting up"
        if recorder.current:
            doing = f"stage “{recorder.current}”"
        figures = f"{last.at_seconds:.1f} s · {cores:.1f} cores · {last.memory_mib:,.0f} MiB"
        self._show([Note(f"Running `{self._name}`: {doing} · {figures}")])

    def finished(self, run: Run) -> None:
        seconds = time.perf_counter() - self._started_at  # a framework also takes a second or two to exit
        blocks = _printed(f"`{run.name}` ran for {seconds:.1f} s", run.output, run.log)
        blocks += [Note(note) for note in run.notes]
        self._show(blocks, Experiment(run.name, run.whole.seconds, run.whole.peak_mib))

    def failed(self, output: str, log: str) -> None:
        self._show(_printed(f"`{self._name}` stopped", output, log))


def _printed(summary: str, output: str, log: str) -> list[Block]:
    blocks: list[Block] = [Note(summary)]
    if log.strip():
        blocks = [Details(f"{summary} and logged {plural(len(log.splitlines()), 'line')}", [Code(log)])]
    lines = len(output.splitlines())
    if lines > MAX_OPEN_LINES:
        blocks.append(Details(f"It printed {lines:,} lines", [Code(output)]))
    elif output.strip():
        blocks.append(Code(output))
    return blocks
