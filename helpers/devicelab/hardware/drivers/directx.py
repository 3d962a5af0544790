"""What listing adapters takes on both Windows and WSL 2: enough of Microsoft's COM, and a question to Direct3D 12."""

import contextlib
import ctypes
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

from devicelab.hardware.card import Card

SOFTWARE_ADAPTER = (0x1414, 0x8C)  # the vendor and device ids of Microsoft's Basic Render Driver
RELEASE = 2  # its slot in every object's table
HIGH_PERFORMANCE = 2  # the order in which to list adapters

WSL_D3D12_LIBRARY = "/usr/lib/wsl/lib/libd3d12.so"

# From d3d12.h and d3dcommon.h in Microsoft's DirectX-Headers.
D3D12_DEVICE = "189819f1-1db6-4b57-be54-1821339b85f7"
LEVEL_11_0, LEVEL_1_0_CORE = 0xB000, 0x1000  # the second is for an adapter that computes but can't draw


def guid(text: str) -> Any:
    return ctypes.create_string_buffer(uuid.UUID(text).bytes_le, 16)


def call(this: ctypes.c_void_p, slot: int, *arguments: Any) -> int:
    """A COM object is a pointer to a table of methods. Call the one in that slot. A negative result is a failure."""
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


class Adapter(NamedTuple):
    card: Card
    has_direct3d_12: bool


def has_direct3d_12(library: Any, adapter: ctypes.c_void_p, feature_level: int) -> bool:
    """DirectML numbers only such adapters. Given no place for a device, the call only says if it could make one."""
    return int(library.D3D12CreateDevice(adapter, feature_level, guid(D3D12_DEVICE), None)) >= 0
