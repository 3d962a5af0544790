"""How much memory this process may use, how much of that is still free, and what other processes hold."""

import contextlib
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from devicelab.base.files import MIB, read_or_empty
from devicelab.hardware import cgroups, probes

# Windows and macOS keep little memory free, and make room on demand by compressing or paging out what is idle.
# An experiment that stays within this share of the RAM leaves the rest for the system and the browser.
ROOM_ON_DEMAND_SHARE = 0.5

IDLE_CHECK_SECONDS = 0.2
IDLE_CPU_SECONDS = 0.05  # within that time; a waiting kernel takes next to none
MAX_NAMED_KERNELS = 8


@dataclass(frozen=True)
class MemoryLimit:
    """A machine's RAM.

    Attributes:
        installed_mib, limit_mib: What the hardware has, and the most that this process may use.
        available_mib: What can still be taken. Cached files count as free, since the system drops them on demand.
        limited_by: "hardware", or "cgroup" for a container's limit.
    """

    installed_mib: float
    limit_mib: float
    available_mib: float
    limited_by: str

    def describe(self) -> str:
        """What is free and what limits it, in one line."""
        limit = f"a container's limit, of {self.installed_mib:,.0f}" if self.limited_by == "cgroup" else "installed"
        return f"{self.available_mib:,.0f} MiB free of {self.limit_mib:,.0f} ({limit})"


def memory_limit(root: Path | None = None) -> MemoryLimit:
    """This machine's limit, or that of a described one whose `proc` and `sys` folders lie under `root`."""
    if root is None:
        memory = psutil.virtual_memory()
        installed, available = memory.total, memory.available
    else:
        info = read_or_empty(root / "proc/meminfo")
        installed, available = 1024 * _field(info, "MemTotal"), 1024 * _field(info, "MemAvailable")
    limit = installed
    if root is not None or probes.available("proc"):
        for group in cgroups.folders("memory", root or Path("/")):
            ceiling = read_or_empty(group / "memory.max") or read_or_empty(group / "memory.limit_in_bytes")
            if ceiling.isdecimal() and int(ceiling) < installed:
                limit = min(limit, int(ceiling))
                available = min(available, int(ceiling) - _held_bytes(group))
    # JupyterHub and Binder state their limit in bytes, which serves where the cgroup is hidden.
    announced = os.environ.get("MEM_LIMIT", "")
    if root is None and limit == installed and announced.isdecimal() and 0 < int(announced) < installed:
        limit = int(announced)
        available = min(available, limit - psutil.Process().memory_info().rss)
    limited_by = "cgroup" if limit < installed else "hardware"
    return MemoryLimit(installed / MIB, limit / MIB, max(available, 0) / MIB, limited_by)


def room_mib(limit: MemoryLimit) -> float:
    """How much an experiment may take. Without /proc its libraries count too, since they can't be told from data."""
    if probes.available("proc") or limit.limited_by != "hardware":
        return limit.available_mib
    return max(limit.available_mib, ROOM_ON_DEMAND_SHARE * limit.installed_mib)


def _held_bytes(group: Path) -> int:
    used = read_or_empty(group / "memory.current") or read_or_empty(group / "memory.usage_in_bytes")
    stat = read_or_empty(group / "memory.stat")
    cached = sum(_field(stat, f"total_{name}") or _field(stat, name) for name in ("active_file", "inactive_file"))
    return max(int(used) - cached, 0) if used.isdecimal() else 0


def _field(text: str, name: str) -> int:
    match = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0


def private_bytes(process: Any) -> int | None:
    """What is resident in no other process, or None where the system doesn't tell."""
    if probes.available("private_memory"):
        with contextlib.suppress(psutil.AccessDenied, OSError):
            # psutil 8 renames this figure, and the one in `peak_bytes`.
            sizes = process.memory_footprint() if psutil.version_info >= (8,) else process.memory_full_info()
            return int(sizes.uss)
    return None


def peak_bytes(info: Any) -> int:
    """The high-water mark in a result of `memory_info`. Only Windows gives one, so it is 0 elsewhere."""
    return int(getattr(info, "peak_rss" if psutil.version_info >= (8,) else "peak_wset", 0))


def idle_kernels() -> list[tuple[str, float]]:
    """This user's notebook kernels that neither compute nor run an experiment, as (notebook, MiB), largest first."""
    me = psutil.Process()
    ours, user = {me.pid, *(parent.pid for parent in me.parents())}, me.username()
    times_before = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid not in ours and "ipykernel_launcher" in process.cmdline() and process.username() == user:
                times_before[process] = process.cpu_times()
    if times_before:
        time.sleep(IDLE_CHECK_SECONDS)
    kernels = []
    for process, before in times_before.items():
        with contextlib.suppress(psutil.Error, OSError):
            now = process.cpu_times()
            if now.user + now.system - before.user - before.system < IDLE_CPU_SECONDS and not process.children():
                name = os.path.basename(process.environ().get("JPY_SESSION_NAME", "")) or "an unnamed notebook"
                kernels.append((name, process.memory_info().rss / MIB))
    return sorted(kernels, key=lambda kernel: kernel[1], reverse=True)


def idle_kernels_advice() -> str:
    """A sentence that names them, or ""."""
    named = ", ".join(f"{notebook} ({mib:,.0f} MiB)" for notebook, mib in idle_kernels()[:MAX_NAMED_KERNELS])
    if not named:
        return ""
    return f"Idle notebooks hold memory: {named}. Shut their kernels down in the Running panel."
