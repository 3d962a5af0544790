"""`fresh`: run a function in a new process, and return one record of what it cost."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from devicelab.base.errors import ExperimentError, LabError
from devicelab.base.files import check_room, read_tail, temporary_folder
from devicelab.experiment.environment import environment
from devicelab.experiment.keeper import Keeper
from devicelab.experiment.process import MeasuredProcess, Settings
from devicelab.experiment.progress import Progress
from devicelab.experiment.run import Run
from devicelab.experiment.script import Script, name_of, script_for
from devicelab.hardware import probes
from devicelab.hardware.cores import cores as count_cores
from devicelab.hardware.idle_kernels import idle_kernels_advice
from devicelab.hardware.load import idlest
from devicelab.hardware.memory import memory_limit, room_mib

SPARE_MIB = 100  # left free for the kernel, and for what an experiment takes between two samples
LARGEST_EXPERIMENT_MIB = 1200  # in the course
OVERLAP_NOTE = "Stages overlapped in different threads. Each has its own times, but cores and memory are the process's."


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
        import_path = [os.getcwd()] if python else [os.path.abspath(path) for path in sys.path]
        script = script_for(function, arguments, keywords, import_path)
        name, command = name_of(function), [str(python or sys.executable)]
        notes += script.notes
    settings = Settings(command, script is not None, variables, allowed, pin, timeout, memory_mib)
    with temporary_folder() as folder, Keeper(folder) as keeper, Progress(name) as progress:
        if script:
            settings = replace(settings, command=[*command, str(script.save_in(folder))])
        measured = MeasuredProcess(settings, folder, keeper)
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
