"""Linux's system calls that Python has no function for."""

import ctypes
import os


def call(name: str, *arguments: int | bytes | None, what: str = "") -> int:
    """A function of the C library. If it fails, the OSError names `what`, or else the function."""
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    result: int = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what or name)
    return result
