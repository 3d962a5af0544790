"""What both of Linux's mechanisms need."""

import contextlib
import ctypes
import os
import signal

import psutil


def call(name: str, *arguments: int | bytes | None, what: str = "") -> int:
    """A function of the C library. If it fails, the OSError names `what`, or else the function."""
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    result: int = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what or name)
    return result


def continue_in_child(ends_the_rest: bool = False) -> None:
    """The parent only waits, and passes its exit status on as a shell would."""
    child = os.fork()
    if not child:
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (ended := os.wait())[0] != child:  # it may also have inherited orphans
        pass
    for process in psutil.Process().children(recursive=True) if ends_the_rest else ():
        with contextlib.suppress(psutil.Error):
            process.kill()
    status = os.waitstatus_to_exitcode(ended[1])
    os._exit(status if status >= 0 else 128 - status)
