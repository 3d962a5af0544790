"""One process's memory without /proc. psutil 8 renames both figures."""

import contextlib
from typing import Any

import psutil

from devicelab.hardware import probes


def private_bytes(process: Any) -> int | None:
    """What is resident in no other process, or None where the system doesn't tell."""
    if probes.available("private_memory"):
        with contextlib.suppress(psutil.AccessDenied, OSError):
            sizes = process.memory_footprint() if psutil.version_info >= (8,) else process.memory_full_info()
            return int(sizes.uss)
    return None


def peak_bytes(info: Any) -> int:
    """The high-water mark in a result of `memory_info`. Only Windows gives one, so it is 0 elsewhere."""
    return int(getattr(info, "peak_rss" if psutil.version_info >= (8,) else "peak_wset", 0))
