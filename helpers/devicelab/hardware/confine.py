"""Keep this program to a few cores, by every means that its libraries and its operating system offer."""

import contextlib
import os
import sys
import warnings
from dataclasses import dataclass

import psutil

from devicelab.base.errors import LabError
from devicelab.display.text import plural
from devicelab.display.view import View, Viewable
from devicelab.hardware import probes
from devicelab.hardware.cores import cores as read_cores

POOL_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)


@dataclass(frozen=True)
class Confinement(Viewable):
    """What `confine` did.

    Attributes:
        threads: The size that the thread pools were set to.
        pinned_to: The logical cores' numbers, or None where the system can't pin a process, as on macOS.
        too_late: Libraries whose thread pools had been built already, and keep their size.
    """

    threads: int
    pinned_to: tuple[int, ...] | None
    too_late: tuple[str, ...]

    def view(self) -> View:
        pinned = f"pinned to {list(self.pinned_to)}" if self.pinned_to else "not pinned, which this system can't do"
        text = f"Thread pools set to {plural(self.threads, 'thread')}; {pinned}."
        if self.too_late:
            text += f" Too late to resize: {', '.join(self.too_late)}."
        return View(blocks=[text])


def confine(cores: int = 1, *, first: int = 0) -> Confinement:
    """Keep this process, and those that it starts later, to a few cores. Call it at the top of a program.

    Args:
        cores: How many, from 1 to the number that this process is allowed.
        first: How many of the allowed cores to skip, so that jobs side by side can each take their own.
    """
    allowed = read_cores().allowed
    if type(cores) is not int or type(first) is not int or cores < 1 or first < 0:
        raise LabError(f"confine needs whole numbers, cores from 1 and first from 0, not {cores!r} and {first!r}")
    if first + cores > len(allowed):
        raise LabError(f"confine({cores}, first={first}) needs {first + cores} cores, and {len(allowed)} are allowed")
    os.environ.update(dict.fromkeys(POOL_VARIABLES, str(cores)), TF_NUM_INTEROP_THREADS="1")
    pinned = allowed[first : first + cores] if probes.available("affinity") else None
    if pinned:
        _pin_every_thread(pinned)
    too_late = _shrink_loaded_pools(cores)
    if too_late:
        effect = "they now share the pinned cores" if pinned else "it can still use every core"
        warnings.warn(f"TensorFlow has built its threads already, so {effect}. Call confine earlier.", stacklevel=2)
    return Confinement(cores, pinned, too_late)


def _pin_every_thread(chosen: tuple[int, ...]) -> None:
    if sys.platform == "linux":
        # Linux pins threads, not processes: those that exist already would keep their freedom.
        for thread in psutil.Process().threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, chosen)
    else:
        psutil.Process().cpu_affinity(list(chosen))


def _shrink_loaded_pools(threads: int) -> tuple[str, ...]:
    import threadpoolctl

    threadpoolctl.threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    if tensorflow := sys.modules.get("tensorflow"):
        try:
            tensorflow.config.threading.set_intra_op_parallelism_threads(threads)
            tensorflow.config.threading.set_inter_op_parallelism_threads(1)
        except RuntimeError:
            return ("TensorFlow",)
    return ()
