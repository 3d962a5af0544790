"""Move downloads and early data out of the scratch folder after a run. Nothing of the user's is ever replaced.

"Early" is before one of two milestones, at which the run stops being a real one. The script's processes mark them.
"""

import contextlib
import functools
import math
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from devicelab.base.files import MIB
from devicelab.sandbox.layout import Layout, download_caches

# On the disk, so a file that is only preallocated doesn't count. What is smaller is quick to make again, and may be the
# record of a run, such as its config, which would be in the real run's way.
MIN_KEPT_BYTES = MIB

FIRST_USE = "first-use"  # of the GPU. No file that is written from then on is kept, but for downloads
FIRST_RESULT = "first-result"  # that the host can read. From then on the network is closed

SHARED_MAPPING = re.compile(r"^\S+ rw.s [^/\n]*(/.*)$", re.MULTILINE)  # a write to one need not change its file's time
CLOCK_TICK_SECONDS = 0.02  # Linux may give two files that are written within 10 ms the same time


@dataclass(frozen=True)
class Milestone:
    time_ns: float  # by the file system's clock. Infinite if the run never got there
    unfinished: set[Path]  # the files that were open for writing

    @classmethod
    def read(cls, mark: Path) -> "Milestone":
        if not mark.exists():
            return cls(math.inf, set())
        return cls(mark.stat().st_ctime_ns, {Path(os.fsdecode(name)) for name in mark.read_bytes().split(b"\0")})


@functools.cache  # it is called for every allocation
def mark_first_use(shared: Path) -> None:
    _mark(shared / FIRST_USE)


@functools.cache
def mark_first_result(shared: Path) -> None:
    mark_first_use(shared)
    _mark(shared / FIRST_RESULT)
    # Or Hugging Face's library would fail to ask whether its cache is up to date, where it could use that cache.
    os.environ["HF_HUB_OFFLINE"] = "1"
    if constants := sys.modules.get("huggingface_hub.constants"):
        constants.HF_HUB_OFFLINE = True  # type: ignore[attr-defined]


def _mark(mark: Path) -> None:
    if mark.exists():
        return
    unfinished = []
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error, OSError):
            unfinished += [file.path for file in process.open_files() if getattr(file, "mode", "w") != "r"]
            unfinished += SHARED_MAPPING.findall(os.fsdecode(Path(f"/proc/{process.pid}/maps").read_bytes()))
    time.sleep(CLOCK_TICK_SECONDS)
    with contextlib.suppress(FileExistsError), mark.open("xb") as file:
        file.write(b"\0".join(map(os.fsencode, unfinished)))


@dataclass(frozen=True)
class Written:
    real: Path  # the path by which the script knew it
    copy: Path
    status: os.stat_result

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def is_data(self) -> bool:
        """As against a pipe, a socket, or an overlay's mark for a removed file."""
        return stat.S_ISREG(self.status.st_mode) or stat.S_ISLNK(self.status.st_mode)

    def was_finished_by(self, milestone: Milestone) -> bool:
        return self.status.st_ctime_ns < milestone.time_ns and not {self.real, self.copy} & milestone.unfinished


def written_since(layout: Layout, started_ns: int) -> list[Written]:
    found = []
    for parent, folders, files in os.walk(layout.scratch):
        for copy in (Path(parent, name) for name in folders + files):
            with contextlib.suppress(OSError):
                if (status := copy.lstat()).st_ctime_ns > started_ns:
                    found.append(Written("/" / copy.relative_to(layout.scratch), copy, status))
    return found


def keep_downloads(layout: Layout, written: list[Written], is_overlay: bool) -> list[Path]:
    """Return the caches that got new files."""
    first_result = Milestone.read(layout.shared / FIRST_RESULT)
    early = [each for each in written if each.is_data and each.was_finished_by(first_result)]
    early.sort(key=lambda each: stat.S_ISLNK(each.status.st_mode))  # a link after its file
    caches = set()
    for cache in download_caches(with_datasets=is_overlay):  # a dataset's key holds the path that it came from
        for each in early:
            if each.real.is_relative_to(cache) and _move_out(each.copy, each.real):
                caches.add(cache)
    return sorted(caches)


def keep_early_data(layout: Layout, written: list[Written]) -> list[Path]:
    """Keep each new file, or new folder as a whole, that was finished before the GPU's first use. Return them."""
    first_use = Milestone.read(layout.shared / FIRST_USE)
    if first_use.time_ns == math.inf:  # it may have failed with its data half made
        return []
    left_alone = (layout.folder.parent, Path(sys.prefix).resolve(), Path("/dev"), *download_caches())
    new: defaultdict[Path, list[Written]] = defaultdict(list)
    for each in written:
        if any(map(each.real.is_relative_to, left_alone)):
            continue
        if not os.path.lexists(each.real):
            new[_topmost_new(each.real)].append(each)
        elif each.was_finished_by(first_use) and _hides_something(each):
            return []  # its new files may make sense only with that change, as when it has moved a dataset
    kept = []
    for top, parts in new.items():
        is_finished = all(part.was_finished_by(first_use) for part in parts)
        is_data = all(part.is_data or part.is_folder for part in parts)
        is_large = sum(part.status.st_blocks * 512 for part in parts if not part.is_folder) >= MIN_KEPT_BYTES
        is_temporary = top.parent == Path(tempfile.gettempdir()).resolve() != Path.cwd()
        if is_finished and is_data and is_large and not is_temporary and _move_out(layout.in_scratch(top), top):
            kept.append(top)
    return sorted(kept)


def _topmost_new(path: Path) -> Path:
    return path if os.path.lexists(path.parent) else _topmost_new(path.parent)


def _hides_something(written: Written) -> bool:
    if written.is_folder:  # which the overlay calls opaque, if it was removed and made again
        return any(name.endswith("overlay.opaque") for name in os.listxattr(written.copy))
    return written.real.lstat().st_size > 0  # an empty file is a lock


def _move_out(copy: Path, real: Path) -> bool:
    """It appears whole or not at all, and only if nothing has its name, which another job may have taken by now."""
    if os.path.lexists(real):
        return False
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".devicelab-", dir=real.parent) as folder:
            arrived = Path(shutil.move(copy, Path(folder, real.name)))
            if arrived.is_symlink():
                real.symlink_to(arrived.readlink())
            elif arrived.is_dir():
                arrived.rename(real)  # which fails on a folder that holds anything
            else:
                os.link(arrived, real)
    except OSError:
        return False
    return True
