"""What a watched program's readings say is wrong with it. A healthy one gets no finding."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from devicelab.base.findings import Finding, finding
from devicelab.display.text import plural
from devicelab.experiment.growth import LEVELLING_OFF, growth, usual_fall
from devicelab.experiment.run import cores_between
from devicelab.experiment.sampler import Sample, evenly_spaced

KILLED = 137  # a shell's status for SIGKILL
SMALL_MIB = 100  # a program that is killed while smaller than this was hardly the one that filled the memory

# Anything briefer is mostly start-up. The last reading of a run of 3 or 8 seconds comes a little before its end.
MIN_THREADS_SECONDS = 2.7
MIN_TREND_SECONDS = 7.2
LONG_SECONDS = 60  # start-up is over by then, however busy the machine
POINTS = 60
WARM_UP_POINTS = 20  # in which a job imports, and loads its model and data

CROWDED_THREADS_PER_CORE = 2.5  # and one more: two pools beside a main thread are common, and do little harm
CROWDED_SHARE = 1 / 3  # of the cores in use, and of the run's time
ONE_THREAD = 1.4  # a helper thread that wakes now and then doesn't make it two
MIN_ONE_CORE, MAX_ONE_CORE = 0.75, 1.2
NEARLY_ALWAYS = 0.85  # leaves room for the imports
WAITING_CORES = 0.6  # well below what one busy thread asks for
IDLE_MAIN_CORES = 0.4
ASLEEP_CORES = 0.003  # a main thread below this runs no steps, and has left the work to other threads
NOTABLE_SPIN_CORES = 0.2
ROOM_CORES = 0.6  # left unused, which is enough for another worker to help
IDLE_GPU_SHARE = 0.4  # a well-fed GPU is busy over twice as much

# For telling a leak.
EXIT_SHARE = 0.2  # the last part of a run, in which it may already be freeing its memory
# The last quarter, less its very end, where a spike has had no time to come down.
LATE_POINTS = slice(POINTS * 3 // 4, POINTS - 4)

SETTLING_SHARE = 0.05  # with no leak, a heap can settle a few batches higher: about this share of its size
MIN_SETTLING_MIB, MAX_SETTLING_MIB = 4, 20
LOADING_SHARE = 0.2  # if mapped files rise by this share of the data's rise, libraries are still being loaded
RISE_OVER_WANDER = 6  # the floor of a heap that only wanders rises by chance too, but by about as much as it wanders


@dataclass(frozen=True)
class Conditions:
    """What the readings are judged against."""

    usable_cores: int
    spare_cores: float  # how much of those the other programs left
    has_gpu_open: bool = False  # which a process can have even where the driver won't say how busy it keeps it
    has_only_openmp_pools: bool = False


def symptoms(
    readings: Sequence[Sample], conditions: Conditions, exit_code: int | None, peak_mib: float
) -> Iterator[Finding]:
    if exit_code == KILLED and peak_mib > SMALL_MIB:
        yield finding("host-out-of-memory", "killed", peak_mib=peak_mib)
    if not readings or readings[-1].at_seconds < MIN_THREADS_SECONDS:
        return
    after_warm_up = evenly_spaced(readings, POINTS)[WARM_UP_POINTS:]
    if on_cores := _cores(readings, after_warm_up, conditions):
        yield on_cores
    if is_long_enough_for_trends(readings, conditions.spare_cores):
        if growing := _leak(readings):
            yield growing
        if (busy := _gpu_busy(after_warm_up)) is not None and busy < IDLE_GPU_SHARE:
            yield finding("gpu-idle", busy=busy)


def held_back_share(readings: Sequence[Sample], spare_cores: float) -> float:
    """The share of the time in which it wanted a core, but other programs or a quota kept it from one."""
    if len(readings) < 2 or readings[0] is readings[-1]:
        return 0.0
    ready = [each.ready_threads > 0 for each in readings if each.ready_threads is not None]
    if not ready:  # this system can't tell, so it may have wanted all that the others took
        return max(1 - spare_cores, 0.0)
    return max(statistics.mean(ready) - cores_between(readings[0], readings[-1]), 0.0)


def is_long_enough_for_trends(readings: Sequence[Sample], spare_cores: float) -> bool:
    """Time in which it was held back doesn't count: a slow import looks just like a leak."""
    seconds = readings[-1].at_seconds if readings else 0
    if not MIN_TREND_SECONDS <= seconds < LONG_SECONDS:
        return seconds >= LONG_SECONDS
    return seconds * (1 - held_back_share(evenly_spaced(readings, POINTS), spare_cores)) >= MIN_TREND_SECONDS


def _cores(readings: Sequence[Sample], after_warm_up: Sequence[Sample], conditions: Conditions) -> Finding | None:
    half_seconds = int(readings[-1].at_seconds * 2)
    edges = evenly_spaced(readings, min(half_seconds, POINTS))
    spans = [
        (cores_between(earlier, later), later.working_threads or 1)
        for earlier, later in pairwise(edges)
        if later is not earlier
    ]
    if crowded := _too_many_threads(spans, conditions.usable_cores):
        return crowded
    if not spans or after_warm_up[0] is after_warm_up[-1]:
        return None
    if any(each.gpu_mib for each in readings):  # a host that feeds a GPU may rightly idle, or use one core
        busy = _gpu_busy(after_warm_up)
        is_starved = busy is not None and busy < IDLE_GPU_SHARE
        return _worker_bottleneck(after_warm_up, conditions) if is_starved else None
    if conditions.has_gpu_open:
        return None
    return (
        _waiting(after_warm_up, conditions)
        or _worker_bottleneck(after_warm_up, conditions)
        or _one_busy_core(spans, conditions.usable_cores)
    )


def _too_many_threads(spans: Sequence[tuple[float, float]], usable: int) -> Finding | None:
    """`spans` has the cores used and the working threads in each part of the run."""
    most_threads = CROWDED_THREADS_PER_CORE * usable + 1
    crowds = [working for cores, working in spans if working > most_threads and cores > CROWDED_SHARE * usable]
    if len(crowds) <= CROWDED_SHARE * len(spans):
        return None
    evidence = [f"They competed for {len(crowds) / len(spans):.0%} of the run"]
    threads = statistics.median(crowds)
    return finding("too-many-threads", "competing", evidence=evidence, threads=threads, cores=plural(usable, "core"))


def _one_busy_core(spans: Sequence[tuple[float, float]], usable: int) -> Finding | None:
    alone = [cores for cores, working in spans if working < ONE_THREAD and MIN_ONE_CORE < cores < MAX_ONE_CORE]
    if usable == 1 or len(alone) < NEARLY_ALWAYS * len(spans):
        return None
    evidence = [f"It used {statistics.median(alone):.2f} cores, nearly all the time"]
    return finding("one-busy-core", evidence=evidence, cores=usable)


@dataclass(frozen=True)
class _CoreUse:
    """Cores used, by whom. `main` leaves out `spinning`."""

    main: float
    workers: float
    spinning: float

    def about_spinning(self) -> list[str]:
        if self.spinning < NOTABLE_SPIN_CORES:
            return []
        return [f"Another {self.spinning:.2f} most likely went to idle OpenMP threads, which spin between ops"]


def _core_use(first: Sample, last: Sample, conditions: Conditions) -> _CoreUse:
    """An OpenMP thread works only while its caller does. Beside an idle main thread, the rest of its time is spin."""
    seconds = last.at_seconds - first.at_seconds
    workers = (last.worker_seconds - first.worker_seconds) / seconds
    helpers = (last.helper_seconds - first.helper_seconds) / seconds
    main = max(cores_between(first, last) - workers, 0)
    main_thread, team = main - helpers, conditions.usable_cores - 1
    is_idle = ASLEEP_CORES < main_thread < IDLE_MAIN_CORES
    if not (conditions.has_only_openmp_pools and is_idle and helpers < MAX_ONE_CORE * team):
        return _CoreUse(main, workers, spinning=0)
    return _CoreUse(main_thread, workers, spinning=helpers)


def _waiting(after_warm_up: Sequence[Sample], conditions: Conditions) -> Finding | None:
    use = _core_use(after_warm_up[0], after_warm_up[-1], conditions)
    cores = use.main + use.workers
    if cores + held_back_share(after_warm_up, conditions.spare_cores) >= WAITING_CORES:
        return None
    used = (
        f"After its start it worked on {cores:.2f} of {plural(conditions.usable_cores, 'core')}, and asked for no more"
    )
    return finding("waiting", evidence=[used, *use.about_spinning()])


def _worker_bottleneck(after_warm_up: Sequence[Sample], conditions: Conditions) -> Finding | None:
    use = _core_use(after_warm_up[0], after_warm_up[-1], conditions)
    main, workers = use.main, use.workers
    room = min(conditions.usable_cores, conditions.spare_cores) - main - workers
    if workers < MIN_ONE_CORE or main > IDLE_MAIN_CORES or room < ROOM_CORES:
        return None
    evidence = [f"Workers used {workers:.2f} of {conditions.usable_cores} cores, and the main process {main:.2f}"]
    evidence += use.about_spinning()
    return finding("worker-bottleneck", "several" if workers > MAX_ONE_CORE else None, evidence=evidence)


def _gpu_busy(readings: Sequence[Sample]) -> float | None:
    shares = [each.gpu_busy for each in readings if each.gpu_busy is not None]
    return statistics.mean(shares) if len(shares) > len(readings) / 2 else None


def _leak(readings: Sequence[Sample]) -> Finding | None:
    """Judged by the memory's floor, so that spikes neither hide a leak nor make one."""
    even = evenly_spaced(_before_exit(readings), POINTS)
    data = [each.data_mib for each in even]
    floor = _floor(data)
    trend = growth(floor)
    start = trend.warm_up_steps
    first, last = even[start], even[-1]
    rise = trend.mib_per_step * (POINTS - start)

    settling_mib = min(max(SETTLING_SHARE * floor[start], MIN_SETTLING_MIB), MAX_SETTLING_MIB)
    heights = [mib - lowest for mib, lowest in zip(data[start:], floor[start:], strict=True)]
    usual_height, _ = statistics.quantiles(heights, n=3)  # spikes that take under two thirds of the time don't count
    wander_mib = max(usual_height, usual_fall(data[start:]))
    stands_out = rise > settling_mib and rise > RISE_OVER_WANDER * wander_mib
    files_rise = (last.memory_mib - last.data_mib) - (first.memory_mib - first.data_mib)
    is_loading = files_rise > LOADING_SHARE * rise
    if not trend.leaks or not stands_out or is_loading or not _still_rises(floor, start, trend.mib_per_step):
        return None

    per_minute = trend.mib_per_step * (POINTS - 1) / last.at_seconds * 60
    rate = f"{per_minute:,.0f} MiB a minute" if per_minute >= 2 else f"{per_minute * 60:.1f} MiB an hour"
    evidence = [f"Since warm-up, its data has risen from {floor[start]:,.0f} to {floor[start] + rise:,.0f} MiB"]
    return finding("memory-growth", evidence=evidence, rate=rate)


def _before_exit(readings: Sequence[Sample]) -> Sequence[Sample]:
    """Without the last readings, if they are falling or lie below all that came just before."""
    exit_seconds = (1 - EXIT_SHARE) * readings[-1].at_seconds
    just_before = [each.data_mib for each in readings if exit_seconds / 2 <= each.at_seconds <= exit_seconds]
    lowest_mib = min(just_before, default=0)
    end = len(readings) - 1
    while end and readings[end - 1].at_seconds >= exit_seconds:
        if readings[end].data_mib >= max(lowest_mib, readings[end - 1].data_mib):
            break
        end -= 1
    return readings[: end + 1]


def _floor(data: Sequence[float]) -> list[float]:
    """The series without its spikes: straight lines between the points that it never falls below again."""
    kept = [index for index, mib in enumerate(data) if mib <= min(data[index:])]
    floor = [data[kept[0]]] * kept[0]
    for left, right in pairwise(kept):
        slope = (data[right] - data[left]) / (right - left)
        floor += [data[left] + slope * step for step in range(right - left)]
    return [*floor, data[-1]]


def _still_rises(floor: Sequence[float], start: int, mib_per_step: float) -> bool:
    """A cache that has filled does not. One jump, as for saving the model, counts only as much as earlier steps did."""
    largest_step = max(after - before for before, after in pairwise(floor[start : LATE_POINTS.start]))
    late_steps = [min(after - before, largest_step) for before, after in pairwise(floor[LATE_POINTS])]
    return statistics.mean(late_steps) > LEVELLING_OFF * mib_per_step
