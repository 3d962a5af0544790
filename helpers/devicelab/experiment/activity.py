"""What a process tree is doing, beyond what it costs: whether it wants a core, and how much of the work is workers'."""

import contextlib
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from devicelab.base.files import read_or_empty
from devicelab.experiment.tree import GONE, ThreadKey, Tree
from devicelab.hardware import probes

# In the command line of a worker that was not forked: Python's own, and joblib's.
WORKER_MARKS = ("from multiprocessing.", "loky.backend.")


class Activity:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._seconds_by_worker: dict[psutil.Process, float] = {}
        self._worker_seconds = 0.0
        self._seconds_by_helper: dict[ThreadKey, float] = {}
        self._helper_seconds = 0.0

    def worker_seconds(self) -> float:
        """The CPU time that workers were seen to spend since the first call."""
        before, self._seconds_by_worker = self._seconds_by_worker, {}
        for member in self._tree.members[1:]:
            with contextlib.suppress(*GONE):
                if _is_worker(member):
                    times = member.cpu_times()
                    seconds = self._seconds_by_worker[member] = times.user + times.system
                    self._worker_seconds += seconds - before.get(member, seconds)
        return self._worker_seconds

    def helper_seconds(self, threads: Mapping[ThreadKey, float]) -> float:
        """The same, for the main process's threads other than its first. Call it after `worker_seconds`."""
        workers = {worker.pid for worker in self._seconds_by_worker}
        before, self._seconds_by_helper = self._seconds_by_helper, {}
        for key, seconds in threads.items():
            if key[0] not in workers and not self._tree.is_main_thread(key):
                self._seconds_by_helper[key] = seconds
                self._helper_seconds += seconds - before.get(key, seconds)
        return self._helper_seconds

    def ready_threads(self, threads: Iterable[ThreadKey]) -> int | None:
        """How many of the threads are on a core, or queueing for one, at this moment. Only Linux tells."""
        if not probes.available("proc"):
            return None
        states = []
        for pid, thread in threads:
            if thread != threading.get_native_id():  # when a block is watched, we are one of them
                stat = read_or_empty(Path(f"/proc/{pid}/task/{thread}/stat"))
                states.append(stat.rpartition(") ")[2][:1])
        return states.count("R") if any(states) else None


def _is_worker(process: psutil.Process) -> bool:
    """A worker is a copy of its parent. What a shell or a launcher starts is the main process of the job."""
    words, parent = process.cmdline(), process.parent()
    if any(mark in word for word in words for mark in WORKER_MARKS):
        return True
    return bool(words) and parent is not None and words == parent.cmdline()
