"""What this operating system lets us see or set.

DEVICELAB_WITHOUT, a list of names with commas between, switches probes off, so that Linux can rehearse what a
learner will see on Windows ("proc,fork") or on macOS (all of them).
"""

import os
import sys
from typing import NamedTuple

from devicelab.base.errors import LabError


class Probe(NamedTuple):
    description: str
    platforms: tuple[str, ...]


PROBES = {
    "affinity": Probe("a way to pin a process to cores", ("linux", "win32")),
    "thread_times": Probe("each thread's CPU time", ("linux", "win32")),
    "private_memory": Probe("a way to tell a process's private memory from what it shares", ("linux", "win32")),
    "proc": Probe("Linux's /proc files", ("linux",)),
    "fork": Probe("workers started by fork", ("linux",)),
}


def available(name: str) -> bool:
    if name not in PROBES:
        raise LabError(f"There is no probe called {name!r}; the probes are {', '.join(PROBES)}")
    return sys.platform in PROBES[name].platforms and name not in _switched_off()


def _switched_off() -> set[str]:
    names = {name.strip() for name in os.environ.get("DEVICELAB_WITHOUT", "").split(",")} - {""}
    if unknown := sorted(names - PROBES.keys()):
        raise LabError(f"DEVICELAB_WITHOUT names {', '.join(unknown)}; the probes are {', '.join(PROBES)}")
    return names
