"""Find the other notebook kernels that a learner has left open."""

import contextlib
import os
import time

import psutil

from devicelab.base.files import MIB

WATCH_SECONDS = 0.2
IDLE_CPU_SECONDS = 0.05  # within that time; a waiting kernel takes next to none
MAX_NAMED = 8


def idle_kernels() -> list[tuple[str, float]]:
    """This user's, as (notebook, MiB), largest first. One that is computing, or has an experiment, is not idle."""
    me = psutil.Process()
    ours, user = {me.pid, *(parent.pid for parent in me.parents())}, me.username()
    times_before = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid not in ours and "ipykernel_launcher" in process.cmdline() and process.username() == user:
                times_before[process] = process.cpu_times()
    if times_before:
        time.sleep(WATCH_SECONDS)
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
    named = ", ".join(f"{notebook} ({mib:,.0f} MiB)" for notebook, mib in idle_kernels()[:MAX_NAMED])
    if not named:
        return ""
    return f"Idle notebooks hold memory: {named}. Shut their kernels down in the Running panel."
