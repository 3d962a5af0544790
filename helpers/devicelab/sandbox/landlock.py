"""For a Linux that forbids namespaces: Landlock denies writes and TCP, and a seccomp filter what Landlock leaves open.

The constants are those of the kernel's headers: landlock.h, seccomp.h, bpf_common.h, audit.h and unistd.h.
"""

import ctypes
import errno
import os
import platform
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

from devicelab.sandbox.layout import Layout
from devicelab.sandbox.linux import call, continue_in_child
from devicelab.sandbox.working_copy import entries_of, move_to_working_copy

SYS_CREATE_RULESET, SYS_ADD_RULE, SYS_RESTRICT_SELF = 444, 445, 446
ASK_FOR_VERSION, RULE_PATH, RULE_PORT = 1, 1, 2
TCP_VERSION, SCOPES_VERSION, UNIX_SOCKETS_VERSION = 4, 6, 9  # of Landlock, from which it can deny each
WRITE_FILE, REMOVE_FILE, MAKE_FILE, TRUNCATE, USE_UNIX_SOCKET = 1 << 1, 1 << 5, 1 << 8, 1 << 14, 1 << 16
EVERY_WRITE = WRITE_FILE | sum(1 << bit for bit in range(4, 15))  # REMOVE_DIR to TRUNCATE
CONNECT_TCP = 1 << 1
SIGNALS_AND_ABSTRACT_SOCKETS = 0b11
# A GPU's driver writes to the first two, and the locks and batches of a DataLoader's workers are in the last.
LEFT_OPEN = {"/dev": WRITE_FILE, "/proc": WRITE_FILE | TRUNCATE, "/dev/shm": MAKE_FILE | REMOVE_FILE | TRUNCATE}
# How the names in /dev/shm start that hold nobody's work: semaphores, and the buffers of libraries and desktops.
PASSING_NAMES = (
    "sem.",
    "torch_",
    "psm_",
    "pym-",
    "__KMP_",
    "nccl-",
    "cuda.shm",
    "pulse-shm",
    "lttng-",
    ".org.chromium",
)

PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 36, 38, 2
LOAD, AND, IF_EQUAL, RETURN = 0x20, 0x54, 0x15, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x50000
NUMBER, ARCHITECTURE, ARGUMENTS = 0, 4, (16, 24, 32)  # offsets in seccomp_data


@dataclass(frozen=True)
class Syscalls:
    architecture: int
    socket: int
    utimensat: int
    set_attributes: tuple[int, ...]  # each form of chmod, chown, utime, setxattr and removexattr


SYSCALLS = {
    "x86_64": Syscalls(
        0xC000003E, 41, 280, (90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 452, 463, 466)
    ),
    "aarch64": Syscalls(0xC00000B7, 198, 88, (5, 6, 7, 14, 15, 16, 52, 53, 54, 55, 452, 463, 466)),
}


def enter(layout: Layout) -> socket.socket:
    """Return the socket on which the proxy is to listen."""
    version = call("syscall", SYS_CREATE_RULESET, None, 0, ASK_FOR_VERSION, what="Landlock")
    if version < TCP_VERSION or platform.machine() not in SYSCALLS:
        raise OSError("it needs Linux 6.7, on x86-64 or Arm")
    if Path.cwd().is_relative_to("/dev"):
        raise OSError("it can't protect a folder in /dev/shm")
    call("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    continue_in_child(ends_the_rest=True)
    move_to_working_copy(layout)
    listener = socket.create_server(("127.0.0.1", 0))
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _restrict(layout, version, listener.getsockname()[1])
    program = b"".join(struct.pack("HBBI", *each) for each in _filter(SYSCALLS[platform.machine()]))
    buffer = ctypes.create_string_buffer(program)
    call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, struct.pack("HP", len(program) // 8, ctypes.addressof(buffer)))
    return listener


def _restrict(layout: Layout, version: int, proxy_port: int) -> None:
    denied = EVERY_WRITE | (USE_UNIX_SOCKET if version >= UNIX_SOCKETS_VERSION else 0)
    attributes = struct.pack(
        "3Q", denied, CONNECT_TCP, SIGNALS_AND_ABSTRACT_SOCKETS if version >= SCOPES_VERSION else 0
    )
    ruleset = call("syscall", SYS_CREATE_RULESET, attributes, len(attributes), 0, what="Landlock")
    for path, allowed in (_left_open() | {str(layout.scratch): denied, str(layout.shared): denied}).items():
        if os.path.exists(path):
            call("syscall", SYS_ADD_RULE, ruleset, RULE_PATH, struct.pack("=Qi", allowed, os.open(path, os.O_PATH)), 0)
    call("syscall", SYS_ADD_RULE, ruleset, RULE_PORT, struct.pack("2Q", CONNECT_TCP, proxy_port), 0)
    call("syscall", SYS_RESTRICT_SELF, ruleset, 0, what="Landlock")


def _left_open() -> dict[str, int]:
    """A rule covers all below its folder. So while /dev/shm holds what may be the user's work, none of it is open."""
    shared_memory = Path("/dev/shm")
    if all(path.name.startswith(PASSING_NAMES) or not os.access(path, os.W_OK) for path in entries_of(shared_memory)):
        return LEFT_OPEN
    devices = [path for path in entries_of(Path("/dev")) if path != shared_memory and not path.is_symlink()]
    return dict.fromkeys(map(str, devices), WRITE_FILE) | {"/proc": LEFT_OPEN["/proc"]}


def _filter(syscalls: Syscalls) -> list[tuple[int, int, int, int]]:
    """Each instruction has its code, how many to skip if it holds, how many if not, and its value.

    The filter can't see a path. So a change of attributes does nothing anywhere, and seems to succeed.
    """
    succeed, allow = (RETURN, 0, 0, FAIL_WITH | 0), (RETURN, 0, 0, ALLOW)
    deny = (RETURN, 0, 0, FAIL_WITH | errno.EACCES)
    # But Path.touch() sets a path's times to now, and makes the file only if that fails.
    utimensat = [
        *((LOAD, 0, 0, ARGUMENTS[1]), (IF_EQUAL, 3, 0, 0)),  # no path
        *((LOAD, 0, 0, ARGUMENTS[2]), (IF_EQUAL, 0, 1, 0)),  # no times
        *(deny, succeed),
    ]
    only_tcp = [
        *((LOAD, 0, 0, ARGUMENTS[0]), (IF_EQUAL, 1, 0, socket.AF_INET), (IF_EQUAL, 0, 4, socket.AF_INET6)),
        *((LOAD, 0, 0, ARGUMENTS[1]), (AND, 0, 0, 0xF), (IF_EQUAL, 1, 0, socket.SOCK_STREAM)),
        *(deny, allow),
    ]
    rules = {number: [succeed] for number in syscalls.set_attributes}
    rules |= {syscalls.utimensat: utimensat, syscalls.socket: only_tcp}
    program = [(LOAD, 0, 0, ARCHITECTURE), (IF_EQUAL, 1, 0, syscalls.architecture), deny, (LOAD, 0, 0, NUMBER)]
    for number, rule in rules.items():
        program += [(IF_EQUAL, 0, len(rule), number), *rule]
    return [*program, allow]
