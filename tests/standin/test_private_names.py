"""Only the adapter reaches into PyTorch, it lists what it reaches for, and it says so when any of that is missing."""

import re
from pathlib import Path

import pytest
import torch
from conftest import needs_a_sandbox

import devicelab as lab
from devicelab.base.files import read_table
from devicelab.standin.adapter import check

ADAPTER = check.PRIVATE_NAMES.parent
PRIVATE = re.compile(r"\btorch(?:\.\w+)*\._[^\W_][\w.]*\w")


def private_names_in(file):
    return set(PRIVATE.findall(file.read_text(encoding="utf-8")))


def test_no_private_name_is_used_outside_the_adapter():
    outside = [file for file in Path(lab.__file__).parent.rglob("*.py") if file.parent != ADAPTER]
    assert {file.name: names for file in outside if (names := private_names_in(file))} == {}


def test_every_private_name_and_op_in_the_adapter_is_checked():
    listed = [name.replace(":", ".") for names in read_table(check.PRIVATE_NAMES).values() for name in names]
    files = [file for file in ADAPTER.glob("*.py") if file.name != "check.py"]
    used = set().union(*map(private_names_in, files))
    assert {name for name in used if not any(f"{each}.".startswith(f"{name}.") for each in listed)} == set()
    words = {word for file in files for word in re.findall(r'"(_[a-z]\w+)"', file.read_text(encoding="utf-8"))}
    ops = {word for word in words if hasattr(torch.ops.aten, word) and f"torch.ops.aten.{word}" not in listed}
    assert ops <= check.ops_with_rules()


@pytest.fixture
def unchecked():
    check.check_pytorch.cache_clear()
    yield
    check.check_pytorch.cache_clear()


def test_an_op_that_was_renamed_does_not_just_lose_its_rule(unchecked, monkeypatch):
    monkeypatch.setitem(read_table(check.RULES)["waits"], "_renamed", "value")
    with pytest.raises(lab.LabError, match=r"newer than devicelab knows.*aten\._renamed"):
        lab.use_gpu(stand_in=True)


def test_an_old_pytorch_is_not_called_new(unchecked, monkeypatch):
    monkeypatch.delattr(torch._C, "_swap_tensor_impl")
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.1.0"))
    with pytest.raises(lab.LabError, match=r"older than devicelab knows: 2\.1\.0 has no torch\._C\._swap_tensor_impl"):
        lab.use_gpu(stand_in=True)


@needs_a_sandbox
@pytest.mark.slow
def test_fit_does_not_blame_the_script_for_a_missing_name(script, monkeypatch):
    script("import torch\ndel torch._C._set_neg", "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", "site", prepend=":")
    with pytest.raises(lab.LabError, match=r"newer than devicelab knows.*_set_neg"):
        lab.fit(script("import torch\ntorch.ones(1).cuda()"))
