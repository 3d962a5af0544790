"""Linux's namespaces: every folder is an overlay whose changes go to the scratch folder, and there is no network.

The constants are those of the kernel's headers: sched.h, mount.h, sockios.h and prctl.h. It needs Linux 5.13.
"""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import tempfile
from pathlib import Path

import psutil

from devicelab.sandbox.layout import Layout, cache_variables
from devicelab.sandbox.linux import call, continue_in_child
from devicelab.sandbox.working_copy import copy_small_part, entries_of

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET = 0x20000, 0x10000000, 0x20000000, 0x40000000
MS_RDONLY, MS_BIND, MS_REC, MS_PRIVATE = 0x1, 0x1000, 0x4000, 0x40000
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE = 442, -100, 0x8000
SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1
PR_SET_PDEATHSIG = 1

KERNELS_OWN = (Path("/proc"), Path("/sys"), Path("/dev"))
SHARED_MEMORY = Path("/dev/shm")


def enter(layout: Layout) -> socket.socket:
    """Return, in a process within the sandbox, the socket on which the proxy is to listen."""
    project = Path.cwd()
    is_privileged = _unshare()
    call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)  # so that no mount of ours is seen outside
    continue_in_child()  # which is process 1. When it ends, the kernel ends all the others
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
    os.chroot(_NewRoot(layout, is_privileged).build())
    os.chdir(project)
    continue_in_child()  # since process 1 is deaf to most signals
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    return socket.create_server(("127.0.0.1", 0))


def _unshare() -> bool:
    """Return whether it could do without a user namespace, in which only the user's own ids have a meaning."""
    namespaces, user, group = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET, os.geteuid(), os.getegid()
    with contextlib.suppress(PermissionError):
        call("unshare", namespaces)
        return True
    call("unshare", namespaces | CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return False


class _NewRoot:
    """An overlay can't cover a mount. So a folder with a mount below it is made anew, and each entry is seen to."""

    def __init__(self, layout: Layout, is_privileged: bool) -> None:
        self.layout, self.root, self.project = layout, layout.folder / "root", Path.cwd()
        self.mounts = [Path(mount.mountpoint) for mount in psutil.disk_partitions(all=True)]
        self.above_mounts = {parent for mount in self.mounts for parent in mount.parents} | {Path("/")}
        # Only with redirect_dir can an old folder be renamed. With volatile, unmounting doesn't flush the whole disk.
        self.options = "volatile,redirect_dir=on" if is_privileged else "volatile,userxattr"
        likely = (
            self.project,
            Path.home().resolve(),
            Path(tempfile.gettempdir()).resolve(),
            *cache_variables().values(),
        )
        self.likely_folders = {each for folder in likely for each in (folder, *folder.parents) if os.path.isdir(each)}
        owner = self.project.stat()
        self.is_foreign = not is_privileged and (owner.st_uid, owner.st_gid) != (os.geteuid(), os.getegid())

    def build(self) -> Path:
        # In a user namespace, the overlay can't copy what has another owner or group. So do that for it.
        for folder in self.likely_folders:
            self.layout.in_scratch(folder).mkdir(parents=True, exist_ok=True)
        if self.is_foreign or self.project in self.above_mounts:
            copy_small_part(self.project, self.layout)
        self.root.mkdir()
        call("mount", bytes(self.layout.scratch), bytes(self.root), None, MS_BIND, None)
        self._mirror(Path("/"))
        for folder in KERNELS_OWN:
            self.layout.in_scratch(folder).mkdir(exist_ok=True)
        call("mount", b"proc", self._target(Path("/proc")), b"proc", 0, None)
        self._bind_read_only(Path("/sys"))
        self._bind_read_only(Path("/dev"))  # which leaves its devices writable
        if SHARED_MEMORY.is_dir():
            self._overlay(SHARED_MEMORY.resolve())
        call("mount", bytes(self.layout.shared), self._target(self.layout.shared), None, MS_BIND, None)
        return self.root

    def _target(self, path: Path) -> bytes:
        return bytes(self.root / path.relative_to("/"))

    def _mirror(self, path: Path) -> None:
        copy = self.layout.in_scratch(path)
        if path in KERNELS_OWN or copy.is_symlink() or copy.is_file():
            return
        if os.path.islink(path):
            copy.symlink_to(path.readlink())
        elif os.path.isfile(path):
            copy.touch()
            self._bind_read_only(path)
        elif os.path.isdir(path) and path in self.above_mounts:
            copy.mkdir(exist_ok=True)
            known = {each for each in (*self.mounts, *self.above_mounts, *self.likely_folders) if each.parent == path}
            for entry in {*entries_of(path), *known} - {path}:  # we may be let through a folder that we can't list
                self._mirror(entry)
        elif os.path.isdir(path):
            try:
                self._overlay(path)
            except OSError:  # some file systems, such as FAT, can't lie under one
                if self.project.is_relative_to(path):
                    raise
                self._bind_read_only(path)

    def _overlay(self, folder: Path) -> None:
        upper = self.layout.in_scratch(folder)
        upper.mkdir(parents=True, exist_ok=True)
        layers = {"lowerdir": folder, "upperdir": upper, "workdir": Path(tempfile.mkdtemp(dir=self.layout.folder))}
        with contextlib.ExitStack() as opened:
            options = self.options
            for name, path in layers.items():  # by descriptor, since a path may hold a comma or a colon
                descriptor = os.open(path, os.O_PATH)
                opened.callback(os.close, descriptor)
                options += f",{name}=/proc/self/fd/{descriptor}"
            call("mount", b"overlay", self._target(folder), b"overlay", 0, options.encode(), what="overlay")

    def _bind_read_only(self, path: Path) -> None:
        try:
            call("mount", bytes(path), self._target(path), None, MS_BIND | MS_REC, None)
        except (FileNotFoundError, PermissionError):
            return
        attributes = struct.pack("4Q", MS_RDONLY, 0, 0, 0)
        call("syscall", SYS_MOUNT_SETATTR, AT_FDCWD, self._target(path), AT_RECURSIVE, attributes, len(attributes))
