"""Enough of Microsoft's COM to list adapters. An object is a pointer to a table of functions."""

import contextlib
import ctypes
import uuid
from collections.abc import Iterator
from typing import Any

SOFTWARE_ADAPTER = (0x1414, 0x8C)  # the vendor and device ids of Microsoft's Basic Render Driver
RELEASE = 2  # its slot in every object's table


def guid(text: str) -> Any:
    return ctypes.create_string_buffer(uuid.UUID(text).bytes_le, 16)


def call(this: ctypes.c_void_p, slot: int, *arguments: Any) -> int:
    """Call the method in that slot of the table. A negative result is a failure."""
    table = ctypes.cast(this, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    return int(ctypes.CFUNCTYPE(ctypes.c_int32)(table[slot])(this, *arguments))


@contextlib.contextmanager
def pointer() -> Iterator[ctypes.c_void_p]:
    """A place for an object, which is released afterwards if one was put there."""
    this = ctypes.c_void_p()
    try:
        yield this
    finally:
        if this:
            call(this, RELEASE)
