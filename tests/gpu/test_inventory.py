"""What NVML tells the package, beside what nvidia-smi prints."""

import csv
import shutil
import subprocess

import pytest

import devicelab as lab
from devicelab.hardware.card import Card, Inventory
from devicelab.hardware.inventory import inventory

FIELDS = ("name", "uuid", "pci.bus_id", "compute_cap", "driver_version", "memory.total", "memory.used")
DRIFT_MIB = 64  # between two readings, on a card that also draws a desktop. A driver reserves more than this


def differences(found, printed):
    """Which fields differ. It gives no UUID or address, since the report is for pasting."""
    rows = list(csv.DictReader(printed.splitlines(), FIELDS, skipinitialspace=True))
    if len(rows) != len(found.cuda):
        return [f"{len(found.cuda)} cards, where nvidia-smi has {len(rows)}"]
    unlike = []
    for index, (card, row) in enumerate(zip(found.cuda, rows, strict=True)):
        texts = (card.name, card.uuid, card.bus, card.capability, found.driver)
        unlike += [f"GPU {index}: {field}" for field, text in zip(FIELDS, texts, strict=False) if text != row[field]]
        for field, mib in {"memory.total": card.memory_total_mib, "memory.used": card.memory_used_mib}.items():
            if not row[field].isdecimal():  # such as [N/A]
                agree = mib is None
            else:
                agree = mib is not None and abs(mib - int(row[field])) <= DRIFT_MIB
            if not agree:
                unlike.append(f"GPU {index}: {field} is {mib}, where nvidia-smi has {row[field]}")
    return unlike


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="nvidia-smi is not on the PATH")
def test_each_card_is_as_nvidia_smi_lists_it():
    query = ["nvidia-smi", f"--query-gpu={','.join(FIELDS)}", "--format=csv,noheader,nounits"]
    printed = subprocess.check_output(query, text=True)
    unlike = differences(inventory(), printed)
    assert not unlike, "; ".join(unlike)


@pytest.mark.gpu
def test_the_build_is_judged_to_run_on_this_card(record_property):
    verdict = lab.compat("torch").verdict
    record_property("compat torch", verdict)
    assert verdict in ("native", "jit")


def test_the_comparison_finds_a_difference():
    found = Inventory(driver="550.90.07", cuda=(Card("Tesla T4", "NVIDIA", 15360, 3, "GPU-a", "00:01:00.0", "7.5"),))
    assert differences(found, "Tesla T4, GPU-a, 00:01:00.0, 7.5, 550.90.07, 15360, 2\n") == []
    assert differences(found, "Tesla T4, GPU-b, 00:01:00.0, 7.5, 550.90.07, [N/A], 400\n") == [
        "GPU 0: uuid",
        "GPU 0: memory.total is 15360, where nvidia-smi has [N/A]",
        "GPU 0: memory.used is 3, where nvidia-smi has 400",
    ]
    assert differences(found, "") == ["1 cards, where nvidia-smi has 0"]
