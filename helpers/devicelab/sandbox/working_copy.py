"""Copy the part of a project that a script is likeliest to write to, and link to the rest."""

import contextlib
import os
import shutil
import tempfile
from collections import deque
from pathlib import Path

from devicelab.base.files import MIB
from devicelab.sandbox.layout import Layout, cache_variables

COPY_ROOT = os.environ.get("DEVICELAB_COPY_ROOT", "")  # in a script's process, what the working copy's paths start with
# Together these keep the copying to a second or so, beside a dataset of any size.
MAX_ENTRIES = 5000
MAX_FOLDER_ENTRIES = 500
MAX_COPIED_BYTES = 256 * MIB
MAX_FILE_BYTES = 32 * MIB


def entries_of(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def copy_small_part(top: Path, layout: Layout) -> None:
    """Folders and small files, those nearest to the top first."""
    layout.in_scratch(top).mkdir(parents=True, exist_ok=True)
    entries_left, bytes_left = MAX_ENTRIES, MAX_COPIED_BYTES
    queue = deque(entries_of(top)[:MAX_ENTRIES])
    while queue:
        path = queue.popleft()
        copy = layout.in_scratch(path)
        if os.path.lexists(copy) and (copy.is_symlink() or not copy.is_dir()):
            continue
        with contextlib.suppress(OSError):  # it has gone, or we may not read it
            if path.is_symlink():
                copy.symlink_to(path.readlink())
            elif path.is_dir() and path != layout.folder.parent:
                entries = list(path.iterdir())
                if len(entries) <= min(entries_left, MAX_FOLDER_ENTRIES):
                    entries_left -= len(entries)
                    copy.mkdir(exist_ok=True)
                    queue.extend(entries)
            elif path.is_file() and (size := path.stat().st_size) <= min(bytes_left, MAX_FILE_BYTES):
                bytes_left -= size
                _copy_whole(path, copy)


def _copy_whole(path: Path, copy: Path) -> None:
    try:
        shutil.copy2(path, copy)
    except OSError:
        copy.unlink(missing_ok=True)
        raise


def move_to_working_copy(layout: Layout) -> None:
    """For a sandbox that can only deny: the current folder, the caches and TMPDIR all lead to the scratch folder."""
    project, caches = Path.cwd(), cache_variables()
    for folder in (project, *caches.values()):
        copy_small_part(folder, layout)
    for copied, _, _ in list(os.walk(layout.scratch)):
        for path in entries_of("/" / Path(copied).relative_to(layout.scratch)):
            if not os.path.lexists(layout.in_scratch(path)):
                layout.in_scratch(path).symlink_to(path)
    os.chdir(layout.in_scratch(project))
    os.environ.update({name: str(layout.in_scratch(folder)) for name, folder in caches.items()})
    os.environ.update(
        PWD=os.getcwd(), TMPDIR=tempfile.mkdtemp(dir=layout.shared), DEVICELAB_COPY_ROOT=str(layout.scratch)
    )
