import pytest
import torch

import devicelab as lab


def out_of_memory(*_, **__):
    raise RuntimeError("MPS backend out of memory (MPS allocated: 0 bytes, other allocations: 0 bytes)")


@pytest.mark.parametrize(
    ("claimed", "ones", "works"),
    [
        (False, lambda *size, device: torch.full(size, 1.0), False),
        (True, lambda *size, device: torch.full(size, 1.0), True),
        (True, out_of_memory, False),
        (True, lambda *size, device: torch.zeros(size), False),
    ],
    ids=["no Mac", "a Mac", "a virtual Mac", "a wrong result"],
)
def test_apples_gpu_counts_only_if_it_computes(monkeypatch, claimed, ones, works):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: claimed)
    monkeypatch.setattr(torch, "ones", ones)
    assert lab.mps_works() is works
