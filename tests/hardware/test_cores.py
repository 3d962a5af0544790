import os
import threading
import time

import pytest
from conftest import linux_only, write_tree
from hypothesis import given
from hypothesis import strategies as st

import devicelab as lab
from devicelab.hardware.cores import parse_list

V2 = "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
V1 = "31 20 0:27 {} /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
CPUSET = "32 20 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"


def v1(folder, quota):
    base = f"sys/fs/cgroup/cpu,cpuacct/{folder}"
    return {f"{base}cpu.cfs_quota_us": f"{quota}\n", f"{base}cpu.cfs_period_us": "100000\n"}


def v2(folder, text):
    return {f"sys/fs/cgroup/{folder}cpu.max": text}


@pytest.mark.parametrize(
    ("allowed", "cgroup", "mounts", "files", "expected"),
    [
        ("0-15", "", "", {}, (16, "hardware")),
        ("0-1,8", "0::/", V2, v2("", "max 100000"), (3, "affinity")),
        ("0-15", "0::/", V2, v2("", "100000 100000\n"), (1, "quota")),
        ("0-15", "0::/", V2, v2("", "50000 100000\n"), (1, "quota")),
        ("0-15", "0::/a/b", V2, v2("a/b/", "800000 100000") | v2("a/", "250000 100000"), (2, "quota")),
        ("0-1", "0::/", V2, v2("", "400000 100000"), (2, "affinity")),
        ("0-15", "0::/", V2, v2("", "garbage"), (16, "hardware")),
        ("0-15", "0::/../other", V2, v2("", "300000 100000"), (3, "quota")),
        ("0-15", "3:cpu,cpuacct:/a/b", CPUSET + V1.format("/"), v1("a/b/", -1) | v1("a/", 400000), (4, "quota")),
        ("0-15", "3:cpu,cpuacct:/docker/x\n0::/", V2 + V1.format("/docker/x"), v1("", 200000), (2, "quota")),
        ("0-15", "3:cpu,cpuacct:/my job/x", V1.format(r"/my\040job"), v1("x/", 300000), (3, "quota")),
        ("0-127", "", "", {}, (16, "hardware")),
    ],
)
def test_usable_cores_on_described_machines(tmp_path, allowed, cgroup, mounts, files, expected):
    machine = {"proc/self/status": f"Name:\tx\nCpus_allowed_list:\t{allowed}\n", "proc/self/cgroup": cgroup}
    machine |= {"proc/self/mountinfo": mounts, "sys/devices/system/cpu/online": "0-15\n"}
    found = lab.cores(write_tree(tmp_path, machine | files))
    assert (found.usable, found.limited_by) == expected


def test_physical_cores_are_handed_out_before_their_siblings(tmp_path):
    families = enumerate(["0-1", "0-1", "2-3", "2-3", "4"])
    files = {f"sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list": text for core, text in families}
    found = lab.cores(write_tree(tmp_path, files | {"sys/devices/system/cpu/online": "0-4"}))
    assert (found.logical, found.physical, found.allowed) == (5, 3, (0, 2, 4, 1, 3))


def test_a_hub_may_announce_its_quota(monkeypatch):
    monkeypatch.setenv("DEVICELAB_WITHOUT", "proc")
    monkeypatch.setenv("CPU_LIMIT", "0.5")
    assert (lab.cores().usable, lab.cores().limited_by) == (1, "quota")


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 5))))
def test_core_lists_parse(spans):
    text = ",".join(f"{first}-{first + more}" if more else str(first) for first, more in spans)
    assert parse_list(text + "\n") == [first + step for first, more in spans for step in range(more + 1)]


@pytest.mark.slow
@linux_only
def test_confine_reaches_threads_and_pools_that_exist_already():
    def experiment():
        import tensorflow as tf
        import torch

        early = threading.Thread(target=time.sleep, args=(60,), daemon=True)
        early.start()
        first = lab.confine(1)
        tf.constant(1.0) + 1
        pools = torch.get_num_threads(), tf.config.threading.get_intra_op_parallelism_threads()
        return len(os.sched_getaffinity(early.native_id)), pools, first.too_late

    assert lab.fresh(experiment).value == (1, (1, 1), ())


@pytest.mark.slow
def test_confine_says_when_it_is_too_late_in_either_import_order():
    def experiment():
        import tensorflow as tf

        tf.keras.layers.Dense(1)(tf.ones((1, 1)))
        __import__("torch")
        return lab.confine(1).too_late

    run = lab.fresh(experiment)
    assert run.value == ("TensorFlow",)
    assert "Call confine earlier" in run.log


@pytest.mark.parametrize("count", [0, 1.5, 100_000])
def test_confine_refuses_impossible_counts(count):
    with pytest.raises(lab.LabError):
        lab.confine(count)
