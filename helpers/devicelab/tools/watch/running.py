"""Watch a process that is already running, and leave it as it was."""

import contextlib
import math
import time

import psutil

from devicelab.base.errors import LabError
from devicelab.experiment.tree import GONE
from devicelab.hardware.drivers.nvml import gpu_load
from devicelab.tools.watch.monitor import Monitor
from devicelab.tools.watch.watched import Watched

POLL_SECONDS = 0.1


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
