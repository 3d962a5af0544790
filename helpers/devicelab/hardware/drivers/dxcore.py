"""The Windows host's adapters as WSL 2 sees them, in DirectML's order."""

import ctypes
from ctypes import byref
from typing import Any

from devicelab.base.files import MIB
from devicelab.hardware.card import VENDORS, Card
from devicelab.hardware.drivers import directx
from devicelab.hardware.drivers.directx import HIGH_PERFORMANCE, Adapter, guid, has_direct3d_12, pointer

LIBRARY = "/usr/lib/wsl/lib/libdxcore.so"

# From dxcore_interface.h in Microsoft's DirectX-Headers.
FACTORY = "78ee5945-c36e-4b13-a669-005dd11c0f06"
LIST = "526c7776-40e9-459b-b711-f32ad76dfc28"
ADAPTER = "f0db4c7f-fe5a-42a2-bd62-f2a6cf6fc83e"
CAN_COMPUTE = "248e2800-a793-4724-abaa-23a6de1be090"
CAN_DRAW = "0c9ece4d-2f6e-4f01-8c96-e89e331b47b1"
CREATE_LIST = 3  # a slot in the factory's table
GET_ADAPTER, GET_COUNT, SORT = 3, 4, 7  # in the list's
HAS_ATTRIBUTE, GET_PROPERTY, GET_PROPERTY_SIZE = 4, 6, 7  # in an adapter's
DESCRIPTION, HARDWARE_ID, DEDICATED_MEMORY, IS_HARDWARE, IS_INTEGRATED = 2, 3, 7, 11, 12  # properties


def adapters(library: Any, direct3d: Any) -> list[Adapter]:
    """The libraries are libdxcore.so and libd3d12.so."""
    found = []
    with pointer() as factory, pointer() as listed:
        if library.DXCoreCreateAdapterFactory(guid(FACTORY), byref(factory)) < 0:
            raise OSError("DXCore would not start")
        if directx.call(factory, CREATE_LIST, 1, guid(CAN_COMPUTE), guid(LIST), byref(listed)) < 0:
            raise OSError("DXCore would not list its adapters")
        directx.call(listed, SORT, 1, byref(ctypes.c_uint32(HIGH_PERFORMANCE)))
        for index in range(directx.call(listed, GET_COUNT)):
            with pointer() as adapter:
                if directx.call(listed, GET_ADAPTER, index, guid(ADAPTER), byref(adapter)) < 0:
                    break
                ids = _read(adapter, HARDWARE_ID)
                vendor, device = int.from_bytes(ids[:4], "little"), int.from_bytes(ids[4:8], "little")
                if not any(_read(adapter, IS_HARDWARE)) or (vendor, device) == directx.SOFTWARE_ADAPTER:
                    break
                name = _read(adapter, DESCRIPTION).partition(b"\0")[0].decode(errors="replace")
                mib = int.from_bytes(_read(adapter, DEDICATED_MEMORY), "little") // MIB
                integrated = any(_read(adapter, IS_INTEGRATED))
                card = Card(name, VENDORS.get(vendor, "other"), mib, discrete=not integrated)
                can_draw = directx.call(adapter, HAS_ATTRIBUTE, guid(CAN_DRAW)) & 0xFF  # a bool fills only one byte
                level = directx.LEVEL_11_0 if can_draw else directx.LEVEL_1_0_CORE
                found.append(Adapter(card, has_direct3d_12(direct3d, adapter, level)))
    return found


def _read(adapter: ctypes.c_void_p, which: int) -> bytes:
    size = ctypes.c_size_t()
    directx.call(adapter, GET_PROPERTY_SIZE, which, byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    directx.call(adapter, GET_PROPERTY, which, size, buffer)
    return buffer.raw
