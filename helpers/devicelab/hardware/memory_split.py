"""Split the memory of a process, or of several, by owner."""

import contextlib
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import psutil

from devicelab.base.files import MIB
from devicelab.base.named_parts import NamedParts
from devicelab.display.view import Block, Note, Table, View, Viewable
from devicelab.hardware import probes
from devicelab.hardware.memory import private_bytes

# The first match on a library's path wins, so CUDA and BLAS are told apart even inside a framework's folder.
LIBRARY_GROUPS = {
    "CUDA": r"/lib(cuda|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|cufile|nccl|nv)[^/]*$",
    "BLAS": r"/lib(mkl|(scipy_)?openblas|c?blas|lapack|blis|flexiblas)[^/]*$",
    "TensorFlow": r"(-packages|-cuda)/tensorflow/|/libtensorflow[^/]*$",
    "PyTorch": r"-packages/torch/|/lib(torch|c10)[^/]*$",
    "Python": r"/(lib)?python[\d.]*(\.so[\d.]*)?$|/lib-dynload/",
    "other libraries": "",
}
GROUPS = (*LIBRARY_GROUPS, "heap", "stacks", "shared memory", "mapped files")

HEADER = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) (....) \S+ \S+ \d+ *(.*)$", re.MULTILINE)
SIZES = re.compile(rb"\n(Size|Rss|Pss|Private_Clean|Private_Dirty): +(\d+)")
MAX_GUARD_BYTES = 2**16  # one page, on any processor. A thread's stack is at least this large


@dataclass(frozen=True)
class Part:
    """The memory of one owner, or of a group of them.

    Attributes:
        name, group: A file's name or the group's, and the group that it belongs to.
        address_mib: Addresses set aside, whether or not any RAM is behind them.
        resident_mib: In RAM now. A page that several of the processes share counts once for each.
        proportional_mib: Resident, with each shared page divided among all the processes that have it.
        private_mib: Resident in no other process.
        file_mib: The size on disk, for a file.
    """

    name: str
    group: str
    address_mib: float
    resident_mib: float
    proportional_mib: float
    private_mib: float
    file_mib: float = 0.0


@dataclass(frozen=True)
class MemorySplit(Viewable, NamedParts[Part]):
    """Memory by owner, as a mapping from each group to its sum: `memory["heap"]`.

    The groups are "CUDA", "BLAS", "TensorFlow", "PyTorch", "Python", "other libraries", "heap", "stacks",
    "shared memory" and "mapped files". Outside Linux they are all NaN. `memory["libraries"]` sums the first six,
    and is left out of a loop over the groups, which would count them twice.

    Attributes:
        parts: Each library and mapped file, the heap and the stacks, most resident first.
        missing: What this system could not tell, or None.
    """

    parts: tuple[Part, ...]
    missing: str | None = None

    part_noun = "group"

    @property
    def total(self) -> Part:
        """The sum of all the parts."""
        return _sum("total", self.parts)

    @property
    def libraries(self) -> tuple[Part, ...]:
        """Each library, most resident first."""
        return tuple(part for part in self.parts if part.group in LIBRARY_GROUPS)

    def __getitem__(self, name: str) -> Part:
        return self._group_sum(name, self.libraries) if name == "libraries" else super().__getitem__(name)

    def _parts(self) -> dict[str, Part]:
        return {group: self._group_sum(group, [p for p in self.parts if p.group == group]) for group in GROUPS}

    def _group_sum(self, group: str, parts: Sequence[Part]) -> Part:
        if self.missing:
            return Part(group, group, math.nan, math.nan, math.nan, math.nan, math.nan)
        return _sum(group, parts)

    def view(self) -> View:
        groups = [part for part in self.values() if part.address_mib > 0]
        rows = []
        for part in [*sorted(groups, key=lambda part: -part.resident_mib), self.total]:
            sizes = (part.address_mib, part.resident_mib, part.proportional_mib, part.private_mib)
            rows.append((part.name, *(None if math.isnan(mib) else round(mib) for mib in sizes)))
        header = ["owner (sizes in MiB)", "address space", "resident", "proportional", "private"]
        blocks: list[Block] = [Table(header, rows)]
        if self.missing:
            blocks.append(Note(self.missing))
        return View(blocks=blocks)


def _sum(name: str, parts: Sequence[Part]) -> Part:
    return Part(
        name=name,
        group=name,
        address_mib=math.fsum(part.address_mib for part in parts),
        resident_mib=math.fsum(part.resident_mib for part in parts),
        proportional_mib=math.fsum(part.proportional_mib for part in parts),
        private_mib=math.fsum(part.private_mib for part in parts),
        file_mib=math.fsum(part.file_mib for part in parts),
    )


def memory_split(processes: Iterable[psutil.Process]) -> MemorySplit:
    if not probes.available("proc"):
        return _totals_only(processes)
    texts = []
    for process in processes:
        with contextlib.suppress(OSError):
            texts.append(Path(f"/proc/{process.pid}/smaps").read_bytes())
    return from_smaps(texts)


def from_smaps(texts: Iterable[bytes]) -> MemorySplit:
    kib_by_owner: defaultdict[str, Counter[bytes]] = defaultdict(Counter)
    owners_of_code = set()
    for text in texts:
        for owner, rights, entry in _mappings(text):
            for field, kib in SIZES.findall(entry):
                kib_by_owner[owner][field] += int(kib)
            if b"x" in rights:
                owners_of_code.add(owner)
    parts = [_part(owner, _group(owner, owner in owners_of_code), kib) for owner, kib in kib_by_owner.items()]
    return MemorySplit(tuple(sorted(parts, key=lambda part: -part.resident_mib)))


def _mappings(text: bytes) -> Iterator[tuple[str, bytes, bytes]]:
    """Each mapping's owner, its access rights, and its lines of sizes."""
    headers = list(HEADER.finditer(text))
    entry_ends = [header.start() for header in headers[1:]] + [len(text)]
    guard_end = None
    for header, entry_end in zip(headers, entry_ends, strict=False):
        start, end, rights = int(header[1], 16), int(header[2], 16), header[3]
        owner = header[4].decode(errors="replace").removesuffix(" (deleted)")
        is_file = owner.startswith("/")
        if not is_file:
            # A thread's stack has no name, but sits right above a small guard that nothing may touch.
            above_guard = start == guard_end and rights == b"rw-p" and end - start >= MAX_GUARD_BYTES
            owner = "stacks" if "stack" in owner or above_guard else "heap"
        is_guard = not is_file and rights == b"---p" and end - start <= MAX_GUARD_BYTES
        guard_end = end if is_guard else None
        yield owner, rights, text[header.end() : entry_end]


def _part(owner: str, group: str, kib: Counter[bytes]) -> Part:
    file_bytes = 0
    if owner.startswith("/"):
        with contextlib.suppress(OSError, ValueError):
            file_bytes = os.stat(owner).st_size
    return Part(
        name=owner.rpartition("/")[2],
        group=group,
        address_mib=kib[b"Size"] / 1024,
        resident_mib=kib[b"Rss"] / 1024,
        proportional_mib=kib[b"Pss"] / 1024,
        private_mib=(kib[b"Private_Clean"] + kib[b"Private_Dirty"]) / 1024,
        file_mib=file_bytes / MIB,
    )


@lru_cache(4096)
def _group(owner: str, holds_code: bool) -> str:
    if not owner.startswith("/"):
        return owner
    if owner.startswith(("/dev/shm/", "/dev/zero", "/memfd:", "/SYSV")):
        return "shared memory"
    if owner.startswith("/dev/nvidia"):
        return "CUDA"
    if holds_code or re.search(r"\.so(\.[\d.]+)?$", owner):
        return next(group for group, pattern in LIBRARY_GROUPS.items() if re.search(pattern, owner))
    return "mapped files"


def _totals_only(processes: Iterable[psutil.Process]) -> MemorySplit:
    parts = []
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            info, unshared = process.memory_info(), private_bytes(process)
            private = math.nan if unshared is None else unshared / MIB
            # What psutil calls vms on Windows is committed memory, not address space.
            address = math.nan if psutil.WINDOWS else info.vms / MIB
            parts.append(Part("whole process", "whole process", address, info.rss / MIB, math.nan, private))
    return MemorySplit(tuple(parts), "Only Linux tells each page's owner and its proportional share. These are totals.")
