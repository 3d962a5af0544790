"""DXGI on Windows and DXCore in WSL, with COM's calls answered from a list of adapters."""

import ctypes
import struct
from types import SimpleNamespace

import pytest

from devicelab.hardware import inventory
from devicelab.hardware.card import Card, Inventory
from devicelab.hardware.drivers import directx, dxcore, dxgi, nvml

FACTORY, LIST = 100, 200  # an adapter's pointer is its place in the list, from 1


def direct3d(best_levels):
    def create_device(adapter, level, _interface, device):
        assert device is None
        return 1 if level <= best_levels[adapter.value - 1] else -1

    return SimpleNamespace(D3D12CreateDevice=create_device)


@pytest.mark.parametrize(
    ("can_sort", "expected"),
    [(True, [("Radeon", True)]), (False, [("Radeon", True), ("Intel", False)])],
)
def test_dxgi_stops_at_the_first_software_adapter_only_when_sorted(monkeypatch, can_sort, expected):
    listed = [("Radeon", 0x1002, 0), ("Basic Render Driver", 0x1414, 2), ("Intel", 0x8086, 0)]

    def call(this, slot, *arguments):
        if slot in (dxgi.ENUM_ADAPTERS_1, dxgi.ENUM_BY_PREFERENCE) and arguments[0] < len(listed):
            arguments[-1]._obj.value = arguments[0] + 1
        if slot == dxgi.GET_DESC_1:
            out = arguments[0]._obj
            name, out.vendor, out.flags = listed[this.value - 1]
            ctypes.memmove(out.name, name.encode("utf-16-le") + b"\0\0\0\xd8", 2 * len(name) + 4)  # then rubbish
        return 0

    monkeypatch.setattr(directx, "call", call)
    statuses = iter([0] if can_sort else [-1, 0])
    library = SimpleNamespace(CreateDXGIFactory1=lambda *_: next(statuses))
    found = dxgi.adapters(library, direct3d([directx.LEVEL_11_0, directx.LEVEL_11_0, 0]))
    assert [(card.name, has_direct3d_12) for card, has_direct3d_12 in found] == expected


def properties(name, vendor, mib, integrated=False, hardware=True):
    return {
        dxcore.DESCRIPTION: name.encode() + b"\0",
        dxcore.HARDWARE_ID: struct.pack("<4I", vendor, 1, 0, 0),
        dxcore.DEDICATED_MEMORY: struct.pack("<Q", mib * 2**20),
        dxcore.IS_HARDWARE: bytes([hardware]),
        dxcore.IS_INTEGRATED: bytes([integrated]),
    }


def test_dxcore_reads_each_adapter_and_asks_direct3d_for_the_level_that_it_needs(monkeypatch):
    listed = [
        properties("Tesla T4", 0x10DE, 15360),  # it computes, and can't draw
        properties("Radeon RX 6600", 0x1002, 8192),
        properties("Intel HD 4000", 0x8086, 128, integrated=True),
        properties("Basic Render Driver", 0x1414, 0, hardware=False),
    ]

    def call(this, slot, *arguments):
        if (this.value, slot) == (FACTORY, dxcore.CREATE_LIST):
            arguments[-1]._obj.value = LIST
        elif (this.value, slot) == (LIST, dxcore.GET_COUNT):
            return len(listed)
        elif (this.value, slot) == (LIST, dxcore.GET_ADAPTER):
            arguments[-1]._obj.value = arguments[0] + 1
        elif this.value < FACTORY and slot == dxcore.HAS_ATTRIBUTE:
            return 0x7F00 + (this.value != 1)  # only the lowest byte is the answer
        elif this.value < FACTORY and slot == dxcore.GET_PROPERTY_SIZE:
            arguments[1]._obj.value = len(listed[this.value - 1][arguments[0]])
        elif this.value < FACTORY and slot == dxcore.GET_PROPERTY:
            value = listed[this.value - 1][arguments[0]]
            ctypes.memmove(arguments[-1], value, len(value))
        return 0

    def create_factory(_interface, out):
        out._obj.value = FACTORY
        return 0

    monkeypatch.setattr(directx, "call", call)
    levels = direct3d([directx.LEVEL_1_0_CORE, directx.LEVEL_11_0, directx.LEVEL_1_0_CORE])
    assert dxcore.adapters(SimpleNamespace(DXCoreCreateAdapterFactory=create_factory), levels) == [
        (Card("Tesla T4", "NVIDIA", 15360, discrete=True), True),
        (Card("Radeon RX 6600", "AMD", 8192, discrete=True), True),
        (Card("Intel HD 4000", "Intel", 128, discrete=False), False),
    ]


def test_dxcore_that_will_not_start_is_an_error():
    with pytest.raises(OSError, match="would not start"):
        dxcore.adapters(SimpleNamespace(DXCoreCreateAdapterFactory=lambda *_: -1), None)


def test_an_adapter_without_direct3d_12_is_a_card_and_has_no_directml_number(monkeypatch):
    old, new = Card("Radeon HD 6450", "AMD"), Card("Intel UHD 620", "Intel")
    monkeypatch.setattr(nvml, "inventory", Inventory)
    monkeypatch.setattr(
        inventory, "_directml_adapters", lambda: [directx.Adapter(old, False), directx.Adapter(new, True)]
    )
    found = inventory.inventory()
    assert (found.cards, found.adapters) == ((old, new), (new,))
