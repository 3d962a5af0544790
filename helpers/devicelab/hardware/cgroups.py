"""Find the control groups (cgroups) through which Linux limits this process, in version 1 and version 2."""

import re
from pathlib import Path, PurePosixPath

from devicelab.base.files import read_or_empty

VERSION_2 = ""  # its one line in /proc/self/cgroup names no controller

# In mountinfo: two ids, the device, the group that is mounted, where, and after a dash the kind and its options.
MOUNT = re.compile(r"^\S+ \S+ \S+ (?P<group>\S+) (?P<point>\S+) .*?- (?P<kind>cgroup2?) \S+ (?P<options>\S+)", re.M)


def folders(controller: str, root: Path) -> list[Path]:
    """The folders of our own group and of each visible ancestor, innermost first. A limit in any of them binds."""
    groups = {}
    for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)", read_or_empty(root / "proc/self/cgroup"), re.M):
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    if controller not in groups:  # on a hybrid system, version 2 has the controllers that version 1 does not hold
        controller = VERSION_2
    if controller not in groups:
        return []
    group, mounts = groups[controller], _mounts(root, controller)
    for mounted_group, point in mounts:
        if group.is_relative_to(mounted_group) and ".." not in group.parts:
            inner = group.relative_to(mounted_group)
            return [point / part for part in (inner, *inner.parents)]
    # A container can be told its path on the host, yet have only its own group mounted.
    return [point for _, point in mounts[:1]]


def _mounts(root: Path, controller: str) -> list[tuple[PurePosixPath, Path]]:
    found = []
    for mount in MOUNT.finditer(read_or_empty(root / "proc/self/mountinfo")):
        controllers = [VERSION_2] if mount["kind"] == "cgroup2" else mount["options"].split(",")
        if controller in controllers:
            found.append((PurePosixPath(_unescape(mount["group"])), root / _unescape(mount["point"]).lstrip("/")))
    return found


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
