"""Copy the part of a project that a script is likeliest to write to, and link to the rest."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from devicelab.base.files import MIB
from devicelab.sandbox.layout import Layout, cache_variables

COPY_ROOT = os.environ.get("DEVICELAB_COPY_ROOT", "")  # in a script's process, what the working copy's paths start with
# Together these keep the copying to a second or so, beside a dataset of any size.
MAX_ENTRIES = 10_000
MAX_COPIED_BYTES = 256 * MIB
MAX_FILE_BYTES = 32 * MIB


def entries_of(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def copy_small_part(top: Path, layout: Layout) -> None:
    """Each folder in `top` whole or not at all, since `rglob` and `os.walk` would pass over a link within it."""
    layout.in_scratch(top).mkdir(parents=True, exist_ok=True)
    trees = [_tree_of(entry, without=layout.folder.parent) for entry in entries_of(top)[:MAX_ENTRIES]]
    paths: list[Path] = []
    for tree in sorted(trees, key=len):
        if len(paths) + len(tree) <= MAX_ENTRIES:
            paths += tree
    bytes_left = MAX_COPIED_BYTES
    for path in sorted(paths, key=lambda path: len(path.parts)):
        copy = layout.in_scratch(path)
        if os.path.lexists(copy):
            continue
        with contextlib.suppress(OSError):  # it has gone, or we may not read it
            if path.is_symlink():
                copy.symlink_to(path.readlink())
            elif path.is_dir():
                copy.mkdir()
            elif path.is_file() and (size := path.stat().st_size) <= min(bytes_left, MAX_FILE_BYTES):
                bytes_left -= size
                _copy_whole(path, copy)


def _tree_of(top: Path, without: Path) -> list[Path]:
    """It and all that is below it, as far as is needed to tell that this is too much."""
    found = [top]
    for path in found:
        if len(found) > MAX_ENTRIES:
            break
        if path != without and not os.path.islink(path):
            found += entries_of(path)
    return found


def linked_folders(copy: Path) -> list[str]:
    """Those in a folder's working copy that had too many entries to be copied. Hidden ones hold no dataset."""
    originals = [path.readlink() for path in entries_of(copy) if path.is_symlink() and not path.name.startswith(".")]
    ours = [path for path in originals if path.is_absolute() and str(copy / path.name).endswith(str(path))]
    return [path.name for path in ours if path.is_dir() and not path.is_symlink()]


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
