"""Read a process and all its descendants from outside."""

import contextlib
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from devicelab.base.files import MIB, read_or_empty
from devicelab.hardware import probes
from devicelab.hardware.memory import peak_bytes, private_bytes

# What reading a process raises once it has ended, or where the system keeps it from us.
GONE = (psutil.Error, OSError)
RESET_HIGH_WATER_MARK = "5"  # when written to /proc/PID/clear_refs

ThreadKey = tuple[int, int]  # the ids of the process and of the thread


@dataclass(frozen=True)
class Memory:
    held_mib: float  # the larger of one process's resident memory and the sum of all their proportional shares
    peak_mib: float  # the same, or any one process's high-water mark since `forget_peaks`, if that is larger
    data_mib: float  # what no file backs, so that the system can't drop it to make room. Without /proc, at most this


class Tree:
    def __init__(self, pid: int, adopter: int | None = None) -> None:
        """`adopter` is the root's parent, if it adopts the root's orphans and has no other children."""
        self.members: list[psutil.Process] = []
        self.left_out: set[int] = set()  # ids of descendants that are the observer's own helpers
        self._root_pid, self._redirector = pid, None
        with contextlib.suppress(psutil.NoSuchProcess):  # Windows keeps no trace of a command that has already ended
            root = psutil.Process(pid)
            self.members = [root]
            self._redirector = root if is_venv_redirector(root) else None
        self._ancestors = [psutil.Process(adopter)] if adopter else list(self.members)
        self._has_proc = probes.available("proc")
        self._has_thread_times = probes.available("thread_times")
        self._own_seconds: dict[int, float] = {}
        self._ended_seconds = 0.0
        self._cpu_seconds = 0.0
        self._old_peaks: dict[int, int] = {}
        self._main_threads: dict[int, int] = {}

    def refresh(self) -> None:
        """Find new members. Known ones stay while they live, even after their parent has ended."""
        if self._redirector and (interpreter := interpreter_of(self._redirector)):
            self._root_pid, self._redirector = interpreter.pid, None
            self.members, self._ancestors = [interpreter], [interpreter]
        known = {member for member in self.members if member.is_running()}
        for ancestor in self._ancestors:
            with contextlib.suppress(*GONE):
                known.update(child for child in ancestor.children(recursive=True) if child.pid not in self.left_out)
        self.members = sorted(known, key=lambda member: (member.pid != self._root_pid, member.pid))
        alive = {member.pid for member in known}
        for pid in self._own_seconds.keys() - alive:
            self._ended_seconds += self._own_seconds.pop(pid)
        self._old_peaks = {pid: peak for pid, peak in self._old_peaks.items() if pid in alive}
        self._main_threads = {pid: thread for pid, thread in self._main_threads.items() if pid in alive}

    def cpu_seconds(self) -> float:
        # Two counts, each of which can only fall short: what we saw of every member, and the living members' time
        # with that of the children they have waited for, which includes those too brief for us to see.
        inherited = 0.0
        for member in self.members:
            with contextlib.suppress(*GONE):
                times = member.cpu_times()
                self._own_seconds[member.pid] = self._fine_seconds(member.pid) or times.user + times.system
                inherited += self._own_seconds[member.pid] + times.children_user + times.children_system
        self._cpu_seconds = max(self._cpu_seconds, inherited, self._ended_seconds + sum(self._own_seconds.values()))
        return self._cpu_seconds

    def _fine_seconds(self, pid: int) -> float:
        """Linux has a CPU clock for each process, finer than /proc's 10 ms ticks. This is clock_getcpuclockid."""
        if sys.platform == "linux" and self._has_proc:
            with contextlib.suppress(OSError):
                return time.clock_gettime((~pid << 3) | 2)
        return 0.0

    def thread_count(self) -> int:
        count = 0
        for member in self.members:
            with contextlib.suppress(*GONE):
                count += member.num_threads()
        return count

    def thread_seconds(self) -> dict[ThreadKey, float]:
        """Each thread's CPU time. It is empty where the system doesn't tell."""
        seconds = {}
        for member in self.members if self._has_thread_times else ():
            with contextlib.suppress(*GONE):
                threads = member.threads()
                for thread in threads:
                    seconds[member.pid, thread.id] = thread.user_time + thread.system_time
                if threads:  # Linux gives the main thread its process's id. Windows lists the oldest thread first
                    main = member.pid if (member.pid, member.pid) in seconds else threads[0].id
                    self._main_threads.setdefault(member.pid, main)
        return seconds

    def is_main_thread(self, key: ThreadKey) -> bool:
        pid, thread_id = key
        return thread_id == self._main_threads.get(pid)

    def thread_name(self, key: ThreadKey) -> str:
        pid, thread_id = key
        if self.is_main_thread(key):
            return "main thread" if pid == self._root_pid else "worker process"
        name = read_or_empty(Path(f"/proc/{pid}/task/{thread_id}/comm")) if self._has_proc else ""
        # A thread that was never given a name has its process's.
        return name if name and name != read_or_empty(Path(f"/proc/{pid}/comm")) else "other thread"

    def memory(self) -> Memory:
        largest = shares = peak = data = 0
        for member in self.members:
            with contextlib.suppress(*GONE):
                resident, share, unbacked, high_water = self._bytes(member)
                largest = max(largest, resident)
                shares += share
                data += unbacked
                if high_water > self._old_peaks.get(member.pid, 0):
                    peak = max(peak, high_water)
        held = max(largest, shares)
        return Memory(held / MIB, max(held, peak) / MIB, data / MIB)

    def _bytes(self, member: psutil.Process) -> tuple[int, int, int, int]:
        """Resident, its share of the tree's memory, unbacked by a file, and the high-water mark."""
        if not self._has_proc:
            info = member.memory_info()
            share = info.rss
            if member.pid != self._root_pid:
                # With no proportional figure, count the root whole and only what is unique to each worker.
                share = private_bytes(member) or info.rss
            # On Windows, vms is the private memory that was committed, which leaves out the libraries' code.
            return info.rss, share, min(share, info.vms), peak_bytes(info)
        sizes = _sizes(f"/proc/{member.pid}/status")
        resident, unbacked = sizes.get("VmRSS", 0), sizes.get("RssAnon", 0) + sizes.get("RssShmem", 0)
        if len(self.members) == 1:
            return resident, resident, unbacked, sizes.get("VmHWM", 0)
        shares = _sizes(f"/proc/{member.pid}/smaps_rollup")
        if "Pss_Anon" in shares:
            unbacked = shares["Pss_Anon"] + shares.get("Pss_Shmem", 0)
        return resident, shares.get("Pss", resident), unbacked, sizes.get("VmHWM", 0)

    def forget_peaks(self, may_reset: bool = True) -> None:
        """Start the high-water marks afresh. Where they can't or may not be reset, only a new record will count."""
        for member in self.members:
            with contextlib.suppress(*GONE):
                if self._has_proc:
                    if may_reset:
                        with contextlib.suppress(OSError):
                            Path(f"/proc/{member.pid}/clear_refs").write_text(RESET_HIGH_WATER_MARK)
                    self._old_peaks[member.pid] = _sizes(f"/proc/{member.pid}/status").get("VmHWM", 0)
                else:
                    self._old_peaks[member.pid] = peak_bytes(member.memory_info())


def _sizes(path: str) -> dict[str, int]:
    """In bytes."""
    fields = re.findall(r"^(\w+):\s+(\d+) kB", read_or_empty(Path(path)), re.MULTILINE)
    return {name: int(kib) * 1024 for name, kib in fields}


def is_venv_redirector(process: psutil.Process) -> bool:
    """A Windows venv's python.exe only starts the real interpreter, and waits for it."""
    with contextlib.suppress(*GONE):
        program = Path(process.exe())
        return program.name.lower() in ("python.exe", "pythonw.exe") and (program.parent.parent / "pyvenv.cfg").exists()
    return False


def interpreter_of(redirector: psutil.Process) -> psutil.Process | None:
    """The child that was given the redirector's arguments, once it has started. Another may be the console."""
    with contextlib.suppress(*GONE):
        arguments = redirector.cmdline()[1:]
        for child in redirector.children():
            if child.cmdline()[1:] == arguments:
                return child
    return None
