"""What other programs take of our cores, and what they leave."""

import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from devicelab.base.files import read_or_empty
from devicelab.hardware.cores import Cores, cores, quota_group

# Guest time is part of user time already, and Windows counts interrupts within system time.
NOT_BUSY = {"idle", "iowait", "guest", "guest_nice", "interrupt", "dpc"}
if psutil.WINDOWS:
    NOT_BUSY.add("irq")  # psutil 8's name for "interrupt". Linux's irq is counted nowhere else

# The system counts in ticks of 10 ms or more. The first tells a busy core from an idle one, the second by how much.
RANKING_SECONDS = 0.1
LOAD_SECONDS = 0.5


@dataclass(frozen=True)
class Load:
    """Cores' worth of time: what other programs took, and what that left for us."""

    others: float
    spare: float


@dataclass(frozen=True)
class Reading:
    """CPU time that anybody has spent so far."""

    on_our_cores_seconds: float
    of_our_quota_seconds: float


class LoadMeter:
    """Other programs can take the cores in `allowed`. Those in our container also spend its quota, on any core."""

    def __init__(self, allowed: tuple[int, ...]) -> None:
        self._allowed = allowed
        self._quota, self._group = cores().quota, quota_group()

    def read(self) -> Reading:
        on_our_cores = sum(_busy_seconds(self._allowed).values())
        return Reading(on_our_cores, _group_seconds(self._group) if self._group else 0.0)

    def since(self, earlier: Reading, own_cpu_seconds: float, seconds: float) -> Load:
        """The load in the `seconds` since `earlier`, without the CPU time of whatever is being measured."""
        now = self.read()
        on_our_cores = (now.on_our_cores_seconds - earlier.on_our_cores_seconds - own_cpu_seconds) / seconds
        others = _clamp(on_our_cores, len(self._allowed))
        spare = len(self._allowed) - others
        if self._quota:
            of_our_quota = (now.of_our_quota_seconds - earlier.of_our_quota_seconds - own_cpu_seconds) / seconds
            of_our_quota = _clamp(of_our_quota, self._quota)
            others, spare = max(others, of_our_quota), min(spare, self._quota - of_our_quota)
        return Load(others, spare)


def load_now(found: Cores) -> Load:
    meter = LoadMeter(found.allowed)
    before, own_before = meter.read(), time.process_time()
    time.sleep(LOAD_SECONDS)
    return meter.since(before, time.process_time() - own_before, LOAD_SECONDS)


def free_cores() -> int:
    """Count the usable cores that other programs leave free, to the nearest whole one and at least 1.

    It watches for half a second. Give the answer to `fresh` as `cores=`, which then picks the idlest ones.

    >>> 1 <= lab.free_cores() <= lab.cores().usable
    True
    """
    found = cores()
    return max(min(round(load_now(found).spare), found.usable), 1)


def idlest(count: int, allowed: tuple[int, ...]) -> tuple[int, ...]:
    """So many of the `allowed` cores. Of those that are about as idle, the earlier ones are taken."""
    if count >= len(allowed):
        return allowed
    before = _busy_seconds(allowed)
    time.sleep(RANKING_SECONDS)
    after = _busy_seconds(allowed)
    quarters_busy = {core: int(4 * (after[core] - before[core]) / RANKING_SECONDS) for core in allowed}
    return tuple(sorted(allowed, key=lambda core: quarters_busy[core])[:count])


def _busy_seconds(allowed: tuple[int, ...]) -> dict[int, float]:
    """All the time that each core has spent on anybody's work. Time stolen by a hypervisor counts."""
    busy = []
    for times in psutil.cpu_times(percpu=True):
        busy.append(sum(seconds for state, seconds in times._asdict().items() if state not in NOT_BUSY))
    if max(allowed) >= len(busy):  # psutil lists the online cores without their numbers, and some are offline
        return dict.fromkeys(allowed, statistics.fmean(busy))
    return {core: busy[core] for core in allowed}


def _group_seconds(group: Path) -> float:
    """The CPU time of all the processes in a cgroup. It stays at 0 where the group doesn't tell."""
    if usage := re.search(r"^usage_usec (\d+)", read_or_empty(group / "cpu.stat"), re.MULTILINE):
        return int(usage[1]) / 1e6
    nanoseconds = read_or_empty(group / "cpuacct.usage")  # version 1
    return int(nanoseconds) / 1e9 if nanoseconds.isdecimal() else 0.0


def _clamp(cores: float, most: float) -> float:
    """One tick that falls in a very brief stage would otherwise read as more cores than there are."""
    return min(max(cores, 0.0), most)
