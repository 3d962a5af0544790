"""Cut what the sampler sees of an experiment into its stages."""

from dataclasses import dataclass, field

from devicelab.experiment.run import Stage, Thread
from devicelab.experiment.sampler import Pace, Sampler
from devicelab.experiment.tree import ThreadKey
from devicelab.hardware.cores import cores
from devicelab.hardware.load import LoadMeter, Reading
from devicelab.hardware.memory_split import MemorySplit, memory_split

PACE = Pace(rest=33, min_seconds=0.05, max_seconds=1, max_samples=2000)
WHOLE_RUN = "whole run"
BRIEF_SECONDS = 0.02  # two ticks of a thread's clock, so a briefer stage could not tell its threads apart anyway
CHANGE_BETWEEN_SPLITS = 0.02  # a split by owner takes 15 ms, so a loop's stages share one until memory moves this much


@dataclass
class _OpenStage:
    """The readings at its beginning, and the highest or latest since."""

    name: str
    thread: str
    at_seconds: float
    cpu_seconds: float
    load: Reading
    memory_mib: float
    thread_seconds_before: dict[ThreadKey, float]
    thread_seconds: dict[ThreadKey, float] = field(default_factory=dict)
    threads: int = 0
    peak_mib: float = 0.0
    given_name: str = ""  # before a number was added to it
    is_repeat: bool = False
    is_brief: bool = False  # to judge by the last of that name


class Recorder:
    """A stage is begun and ended under a key, so stages may end in any order.

    A stage whose name was last used for a brief one is probably in a quick loop. Its clocks and memory are read at both
    ends, like any other's. Its threads and new workers are read only at the sampler's own pace, unless it lasts.
    """

    def __init__(self, pid: int, allowed_cores: tuple[int, ...]) -> None:
        self.sampler = Sampler(pid, PACE)
        self.stages: dict[str, Stage] = {}
        self.overlapped = False
        self._usable_cores = min(len(allowed_cores), cores().usable)
        self._meter = LoadMeter(allowed_cores)
        self._thread_names: dict[ThreadKey, str] = {}
        self._workers_peak_mib = 0.0
        self._last_numbers: dict[str, int] = {}  # for each name, the number that its latest use got
        self._brief_names: set[str] = set()
        self._split, self._split_mib = MemorySplit(()), 0.0
        self._whole = _OpenStage(WHOLE_RUN, "", 0.0, 0.0, self._meter.read(), 0.0, {})
        self.open: dict[object, _OpenStage] = {}

    @property
    def current(self) -> str | None:
        """The name of the open stage that began last."""
        return list(self.open.values())[-1].name if self.open else None

    def sample(self) -> None:
        sample = self.sampler.sample()
        if sample is None:
            return
        for key in self.sampler.thread_seconds.keys() - self._thread_names.keys():
            self._thread_names[key] = self.sampler.tree.thread_name(key)
        for stage in (self._whole, *self.open.values()):
            stage.threads = max(stage.threads, sample.threads)
            stage.thread_seconds.update(self.sampler.thread_seconds)
        self._record_peak(self.sampler.memory.peak_mib)

    def _record_peak(self, mib: float) -> None:
        for stage in (self._whole, *self.open.values()):
            stage.peak_mib = max(stage.peak_mib, mib)

    def _read_at_edge(self, closely: bool) -> None:
        if closely:
            self.sample()
        elif self.sampler.read_memory():
            self._record_peak(self.sampler.memory.peak_mib)

    def record_workers_peak(self, mib: float) -> None:
        """Take the high-water mark of workers that have ended, which may have come and gone between samples."""
        if mib > self._workers_peak_mib:
            self._workers_peak_mib = mib
            self._record_peak(mib)

    def begin(self, key: object, name: str, thread: str = "") -> None:
        is_repeat, is_brief = name in self._last_numbers, name in self._brief_names
        self._read_at_edge(closely=not is_brief or self.sampler.is_due())
        self.sampler.tree.forget_peaks()
        self.overlapped |= any(stage.thread != thread for stage in self.open.values())
        # The clocks are read last here and first in `_close`, so that our own reading is not in the window.
        self.open[key] = _OpenStage(
            name=self._unused_name(name),
            thread=thread,
            memory_mib=self.sampler.memory.held_mib,
            given_name=name,
            is_repeat=is_repeat,
            is_brief=is_brief,
            threads=self.sampler.threads,
            thread_seconds_before=self.sampler.thread_seconds,
            thread_seconds=dict(self.sampler.thread_seconds),
            load=self._meter.read(),
            cpu_seconds=self.sampler.cpu_seconds(),
            at_seconds=self.sampler.seconds(),
        )

    def _unused_name(self, name: str) -> str:
        still_open = {stage.name for stage in self.open.values()}
        unused, number = name, self._last_numbers.get(name, 1)
        while unused in self.stages or unused in still_open:
            number += 1
            unused = f"{name} ({number})"
        self._last_numbers[name] = number
        return unused

    def end(self, key: object, seconds: float | None = None, rounds: int = 1) -> None:
        if key not in self.open:
            return
        stage = self._close(self.open[key], seconds, rounds)
        self.stages[stage.name] = stage
        given_name = self.open.pop(key).given_name
        if stage.seconds < BRIEF_SECONDS:
            self._brief_names.add(given_name)
        else:
            self._brief_names.discard(given_name)

    def finish(self) -> Stage:
        """Close whatever is still open, and return the whole run."""
        for key in reversed(list(self.open)):
            self.end(key)
        self.stages = {stage.name: stage for stage in sorted(self.stages.values(), key=lambda s: s.start_seconds)}
        return self._close(self._whole, None, 1)

    def _close(self, begun: _OpenStage, seconds: float | None, rounds: int) -> Stage:
        has_lasted = self.sampler.seconds() - begun.at_seconds >= BRIEF_SECONDS
        closely = not begun.is_brief or has_lasted or self.sampler.is_due()
        if closely:
            self.sampler.tree.refresh()
        cpu_seconds = self.sampler.cpu_seconds() - begun.cpu_seconds
        window = max(self.sampler.seconds() - begun.at_seconds, 1e-9)
        load = self._meter.since(begun.load, cpu_seconds, window)
        self._read_at_edge(closely)
        held_mib = self.sampler.memory.held_mib
        if not begun.is_repeat or abs(held_mib - self._split_mib) > CHANGE_BETWEEN_SPLITS * held_mib:
            self._split, self._split_mib = memory_split(self.sampler.tree.members), held_mib
        return Stage(
            name=begun.name,
            start_seconds=begun.at_seconds,
            seconds=window if seconds is None else seconds,
            rounds=rounds,
            cores_used=cpu_seconds / window,
            other_load=load.others,
            threads=begun.threads,
            thread_shares=self._shares(begun, window),
            memory_mib=held_mib,
            added_mib=held_mib - begun.memory_mib,
            peak_mib=max(begun.peak_mib, begun.memory_mib),
            memory=self._split,
            usable_cores=self._usable_cores,
            spare_cores=load.spare,
        )

    def _shares(self, stage: _OpenStage, window: float) -> tuple[Thread, ...] | None:
        before = stage.thread_seconds_before
        spent = {key: max(now - before.get(key, 0.0), 0.0) for key, now in stage.thread_seconds.items()}
        total = sum(spent.values()) or 1.0
        threads = [Thread(self._thread_names[key], seconds / window, seconds / total) for key, seconds in spent.items()]
        return tuple(sorted(threads, key=lambda thread: -thread.share)) or None
