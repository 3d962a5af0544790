"""DirectML's own filter: it numbers only the adapters on which Direct3D 12 can make a device."""

import ctypes
from typing import Any, NamedTuple

from devicelab.hardware.card import Card
from devicelab.hardware.drivers import com

WSL_LIBRARY = "/usr/lib/wsl/lib/libd3d12.so"

# From d3d12.h and d3dcommon.h in Microsoft's DirectX-Headers.
DEVICE = "189819f1-1db6-4b57-be54-1821339b85f7"
LEVEL_11_0, LEVEL_1_0_CORE = 0xB000, 0x1000  # the second is for an adapter that computes but can't draw


class Adapter(NamedTuple):
    card: Card
    has_direct3d_12: bool


def supports(library: Any, adapter: ctypes.c_void_p, feature_level: int) -> bool:
    """Given no place to put a device, the call only says whether it could make one."""
    return int(library.D3D12CreateDevice(adapter, feature_level, com.guid(DEVICE), None)) >= 0
