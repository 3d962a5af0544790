"""Described machines with other programs on them, as the lessons' needs and experiments meet them."""

import importlib
import os
import time
from collections import namedtuple

import psutil
import pytest
from conftest import linux_only, write_tree

import devicelab as lab
from devicelab.experiment.environment import POOL_SIZES
from devicelab.hardware import load

pytestmark = linux_only
Times = namedtuple("Times", "user idle")


@pytest.fixture
def describe(tmp_path, monkeypatch):
    """Turns this machine into one of `count` cores, of which other programs keep those in `busy` at work."""

    def become(count, busy=(), quota=None, others_in_container=0.0):
        files = {"sys/devices/system/cpu/online": f"0-{count - 1}"}
        if quota:
            files["proc/self/cgroup"] = "0::/"
            files["proc/self/mountinfo"] = "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
            files["sys/fs/cgroup/cpu.max"] = f"{int(quota * 100_000)} 100000"
        write_tree(tmp_path, files)
        began = time.monotonic()

        def cpu_times(percpu):
            seconds = time.monotonic() - began
            if quota:
                spent = f"usage_usec {int(others_in_container * seconds * 1e6)}\nuser_usec 0\n"
                write_tree(tmp_path, {"sys/fs/cgroup/cpu.stat": spent})
            return [Times(seconds, 0.0) if core in busy else Times(0.0, seconds) for core in range(count)]

        monkeypatch.setattr(importlib.import_module("devicelab.hardware.cores"), "SYSTEM_ROOT", tmp_path)
        monkeypatch.setattr(psutil, "cpu_times", cpu_times)
        monkeypatch.delenv("CPU_LIMIT", raising=False)

    return become


def rest():
    with lab.stage("rest"):
        time.sleep(0.5)
    return {name: os.environ.get(name) for name in POOL_SIZES}


def test_one_busy_core_of_16_spoils_only_a_claim_that_wants_all(describe):
    describe(16, busy={0})
    run = lab.fresh(rest)
    assert run["rest"].spare_cores == pytest.approx(15, abs=0.2)
    assert lab.idle_cores(1, run)
    assert lab.idle_cores(15, run)
    assert "16 idle cores, and other programs took" in lab.idle_cores(16, run).what
    assert lab.free_cores() == 15
    assert run.value == dict.fromkeys(POOL_SIZES)


def test_the_idlest_cores_are_taken_in_their_own_order(describe):
    describe(16, busy={0, 2})
    assert load.idlest(3, lab.cores().allowed) == (1, 3, 4)


def test_a_machine_with_nothing_spare_judges_nothing_and_still_offers_a_core(describe):
    describe(2, busy={0, 1})
    run = lab.fresh(rest)
    assert not lab.idle_cores(1, run)
    assert not lab.idle_cores(1)
    assert lab.free_cores() == 1


@pytest.mark.parametrize(("busy", "warned"), [(range(8), False), (range(16), True)])
def test_a_table_warns_only_of_a_stage_that_lacked_a_core(describe, busy, warned):
    def work():
        with lab.stage("work"):
            while time.process_time() < 0.2:
                pass
            time.sleep(2)

    describe(16, busy=busy)
    assert ("too few cores for: work" in str(lab.fresh(work))) == warned


def test_a_quota_of_one_on_a_busy_node_of_64_has_its_one_core(describe):
    describe(64, busy=range(40), quota=1)
    run = lab.fresh(rest)
    assert lab.idle_cores(1, run)
    assert "only 1 can be used here" in lab.idle_cores(2, run).what
    assert lab.free_cores() == 1


def test_pools_fit_a_quota_unless_the_lesson_sizes_them(describe):
    describe(64, quota=1)
    run = lab.fresh(rest)
    assert run.value == dict.fromkeys(POOL_SIZES, "1")
    assert "A quota allows 1 core of 64" in run.notes[0]
    chosen = lab.fresh(rest, env={"OMP_NUM_THREADS": 8, "TF_NUM_INTRAOP_THREADS": None})
    assert chosen.value == {"OMP_NUM_THREADS": "8", "TF_NUM_INTRAOP_THREADS": None, "TF_NUM_INTEROP_THREADS": "1"}


def test_another_notebook_in_the_container_spends_the_quota_while_the_node_is_idle(describe):
    describe(64, busy={9}, quota=1, others_in_container=0.6)
    run = lab.fresh(rest)
    assert run["rest"].spare_cores == pytest.approx(0.4, abs=0.15)
    assert not lab.idle_cores(1, run)


def test_half_a_core_is_not_an_idle_one(describe):
    describe(64, quota=0.5)
    assert "a quota allows only 0.5 of one" in lab.idle_cores(1).what
