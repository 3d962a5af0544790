"""Windows' adapters in DirectML's order: fastest first, as far as the first software one."""

import ctypes
import itertools
from ctypes import byref
from typing import Any

from devicelab.base.files import MIB
from devicelab.hardware.card import VENDORS, Card
from devicelab.hardware.drivers import directx
from devicelab.hardware.drivers.directx import HIGH_PERFORMANCE, Adapter, guid, has_direct3d_12, pointer

FACTORY_1 = "770aae78-f26f-4dba-a829-253c83d1b387"
FACTORY_6 = "c1b6694f-ff09-44a9-b03c-77900a0a1d17"
ADAPTER_1 = "29038f61-3839-4626-91fd-086879011a05"
GET_DESC_1, ENUM_ADAPTERS_1, ENUM_BY_PREFERENCE = 10, 12, 29  # slots in the tables of methods
SOFTWARE_FLAG = 2
MAX_INTEGRATED_MIB = 1024  # DXGI does not say which is integrated, but those set aside little memory by default


class Description(ctypes.Structure):
    """DXGI_ADAPTER_DESC1."""

    _fields_ = (
        ("name", ctypes.c_uint16 * 128),
        *((name, ctypes.c_uint32) for name in ("vendor", "device", "subsystem", "revision")),
        *((name, ctypes.c_size_t) for name in ("dedicated", "dedicated_system", "shared")),
        ("luid", ctypes.c_uint32 * 2),
        ("flags", ctypes.c_uint32),
    )


def adapters(library: Any, direct3d: Any) -> list[Adapter]:
    """The libraries are dxgi.dll and d3d12.dll."""
    listed = []
    with pointer() as factory:
        # Windows 10 before 1803 can't sort. DirectML then takes the adapters as they come, and skips software ones.
        ordered = library.CreateDXGIFactory1(guid(FACTORY_6), byref(factory)) >= 0
        if not ordered and library.CreateDXGIFactory1(guid(FACTORY_1), byref(factory)) < 0:
            raise OSError("DXGI would not start")
        for index in itertools.count():
            with pointer() as adapter:
                if ordered:
                    directx.call(factory, ENUM_BY_PREFERENCE, index, HIGH_PERFORMANCE, guid(ADAPTER_1), byref(adapter))
                else:
                    directx.call(factory, ENUM_ADAPTERS_1, index, byref(adapter))
                found = Description()
                if not adapter or directx.call(adapter, GET_DESC_1, byref(found)) < 0:
                    break
                is_software = found.flags & SOFTWARE_FLAG or (found.vendor, found.device) == directx.SOFTWARE_ADAPTER
                if not is_software:
                    listed.append(Adapter(_card(found), has_direct3d_12(direct3d, adapter, directx.LEVEL_11_0)))
                elif ordered:
                    break
    return listed


def _card(found: Description) -> Card:
    # What follows the name's end is whatever was in memory.
    name = bytes(found.name).decode("utf-16-le", errors="replace").partition("\0")[0].strip()
    mib = found.dedicated // MIB
    return Card(name, VENDORS.get(found.vendor, "other"), mib, discrete=mib > MAX_INTEGRATED_MIB)
