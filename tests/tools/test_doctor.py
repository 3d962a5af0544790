import errno
import json
import platform
import subprocess
import sys
import tempfile

import pytest
from conftest import command, write_tree

import devicelab as lab
from devicelab.tools.doctor.scrub import scrub


def doctor(*words, env):
    return json.loads(command("doctor", "--json", *words, env=env).stdout)


def causes(report):
    return [each["cause"] for each in report["findings"]]


def test_it_imports_no_framework_and_nothing_that_only_deep_needs():
    heavy = {"torch", "tensorflow", "numpy", "jinja2", "devicelab.experiment", "devicelab.tools.explain"}
    code = f"import devicelab, sys; str(devicelab.doctor()); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_settings_that_fight_the_limit():
    report = doctor(env={"OMP_NUM_THREADS": "4096", "MKL_NUM_THREADS": "1", "MEM_LIMIT": str(2**30)})
    assert report["findings"][0]["evidence"] == ["OMP_NUM_THREADS=4096"]
    assert (report["memory"]["limit_mib"], causes(report)[:2]) == (1024, ["too-many-threads", "low-memory"])


def fake_torch(folder, version, cuda, code=""):
    files = {"torch/__init__.py": code, "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}"}
    return {"PYTHONPATH": str(write_tree(folder, files))}


@pytest.mark.parametrize(
    ("version", "cuda", "verdict", "cause"),
    [
        ("2.9.1+cu128", "12.8", "native", None),
        ("2.9.1+cu130", "13.0", "no", "driver-too-old"),
        ("2.9.1", None, "no", "cpu-only-build"),
    ],
)
def test_each_build_is_judged_against_device_0(fake_driver, tmp_path, version, cuda, verdict, cause):
    report = doctor(env=fake_driver | fake_torch(tmp_path, version, cuda) | {"CUDA_VISIBLE_DEVICES": "0"})
    assert [(card["name"][:8], card["device"]) for card in report["gpus"][:2]] == [
        ("Tesla T4", "cuda:0"),
        ("NVIDIA A", None),
    ]
    assert report["frameworks"][-1]["verdict"] == verdict
    about_torch = [each["cause"] for each in report["findings"] if each["summary"].startswith("torch")]
    assert about_torch == ([cause] if cause else [])


def test_hidden_cards(fake_driver):
    assert "gpus-hidden" in causes(doctor(env=fake_driver | {"CUDA_VISIBLE_DEVICES": "-1"}))


@pytest.mark.slow
def test_deep_runs_an_op_and_explains_a_failure_without_naming_anybody(tmp_path):
    message = "/home/ada lovelace/env/x.so: version `GLIBCXX_3.4.31' not found, 10.1.2.3, hf_sesame123, lovelace9"
    env = fake_torch(tmp_path, "2.9.1", None, f"raise ImportError({message!r})")
    report = doctor(
        "--deep", env=env | {"HF_TOKEN": "hf_sesame123", "LOGNAME": "lovelace9", "CUDA_VISIBLE_DEVICES": "-1"}
    )
    assert [each["ran_on"] for each in report["frameworks"]] == ["CPU:0", None]
    assert causes(report)[-1] == "old-system-library"
    assert [word for word in ("lovelace", "10.1.2.3", "sesame", tmp_path.name) if word in json.dumps(report)] == []


def test_scrubbing_keeps_what_helps():
    assert scrub(r"C:\Users\Ada L\torch\c10.dll at https://me:pw@hub/x") == "<folder>/c10.dll at <address>"
    assert scrub("driver 550.90.07, /dev/shm, cuda:0") == "driver 550.90.07, /dev/shm, cuda:0"


@pytest.mark.parametrize(
    "text",
    [
        "cuDNN 9.10.2.21",
        "Loaded runtime CuDNN library: 9.10.2.21 but source was compiled with: 9.3.0.75.",
        "libcublas.so.12.8.4.1: cannot open shared object file",
        "needs nvidia-curand-cu12==10.3.9.90, but you have nvidia-curand-cu12 10.3.7.77",
        "nvidia_cublas_cu12-12.8.4.1-py3-none-any.whl",
        "NCCL version 2.27.3.1+cuda12.9, cuDNN (9.1.0.70), __version__ = '1.2.3.4', driver 31.0.15.3623",
        "torch.cuda.amp, tensorflow.python.lib.io, libdevice.10.bc, cuda_dnn.cc:361, libtorch_cpu.cpython-311.so",
        "undefined symbol: _ZN3c104cuda20CUDACachingAllocator9allocatorE, cudaErrorLaunchOutOfResources",
        "pinned host memory, NUMA node 0, c10::Error at 10:04:05 on [cuda:0]",
    ],
)
def test_scrubbing_keeps_versions_and_code(text):
    assert scrub(text) == text


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("cuDNN 9.10.2.21 on 10.1.2.3.", "cuDNN 9.10.2.21 on <address>."),
        ("NCCL WARN connect to 10.1.2.3<4711> failed", "NCCL WARN connect to <address><4711> failed"),
        ("nccl 10.1.2.3:29500, NCCL_COMM_ID=10.1.2.3", "nccl <address>:29500, NCCL_COMM_ID=<address>"),
        ("ip==10.1.2.3 eth0:192.168.0.7 FE80::1", "ip==<address> eth0:<address> <address>"),
        ("/home/Pat O'Neil/env/x.so: bad", "<folder>/x.so: bad"),
        (r"'C:\Users\O'Neil\James' files\c10.dll' or '/opt/a b/y.so'", "'<folder>/c10.dll' or '<folder>/y.so'"),
        ("/data/O’Neil/x.so needs /lib/y.so", "<folder>/x.so needs <folder>/y.so"),
        ("no room in /home/oneil, so it stopped", "no room in <folder>/<private>, so it stopped"),
        (r"C:\Users\Pat O'Neil is not writable", "<folder>/<private> is not writable"),
        ("denied: '/Users/pat o'neil'", "denied: '<folder>/<private>'"),
        ("for host: atlas hostname: atlas", "for host: <private> hostname: <private>"),
        ("running on this host (atlas): no", "running on this host (<private>): no"),
        ("host      : atlas.hpc, MASTER_ADDR=zeus", "host      : <private>, MASTER_ADDR=<private>"),
        ("it died on node gpu-17", "it died on node <private>"),
        ("atlas:4711:4790 [0] NCCL WARN atlas is down", "<private>:4711:4790 [0] NCCL WARN <private> is down"),
        ("3f9c1a2b77de:12:34 [1] init.cc:9 NCCL", "<private>:12:34 [1] init.cc:9 NCCL"),
        ("[atlas:04711] Signal: Aborted", "[<private>:04711] Signal: Aborted"),
        ("to gpu7.cs.example.edu:29500 and n1.example.ac.uk.", "to <address>:29500 and <address>."),
        (f"bad key hf_{'aB' * 17}, or {'3f' * 20}.", "bad key <private>, or <private>."),
        ("password=sesame, Authorization: Bearer abc", "password=<private>, Authorization: Bearer <private>"),
        ("PATS-BOX, pats-box.attic and Pats-Box.", "<private>, <private> and <private>."),
    ],
)
def test_scrubbing_takes_out_addresses_folders_and_hosts(monkeypatch, text, scrubbed):
    monkeypatch.setattr(platform, "node", lambda: "Pats-Box.attic")
    assert scrub(text) == scrubbed


def test_deep_names_a_full_temporary_folder_and_blames_no_framework(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    report = lab.doctor(deep=True)
    from_trials = [each for each in report.findings if each.cause.startswith("op-")]
    assert [each.cause for each in from_trials] == ["op-not-tried"] * len(report.frameworks) != []
    assert all("temporary folder" in each.summary and "is full" in each.summary for each in from_trials)
    assert "Reinstall" not in str(report)
