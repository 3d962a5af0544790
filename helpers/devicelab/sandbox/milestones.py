"""The two moments at which a run stops being a real one. The script's processes mark them, as files."""

import contextlib
import functools
import math
import os
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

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


def mark_first_use(shared: Path) -> None:
    _mark(shared / FIRST_USE)


def mark_first_result(shared: Path) -> None:
    _mark(shared / FIRST_USE)
    _mark(shared / FIRST_RESULT)
    # Or Hugging Face's library would fail to ask whether its cache is up to date, where it could use that cache.
    os.environ["HF_HUB_OFFLINE"] = "1"
    if constants := sys.modules.get("huggingface_hub.constants"):
        constants.HF_HUB_OFFLINE = True  # type: ignore[attr-defined]


@functools.cache  # it is called for every allocation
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
