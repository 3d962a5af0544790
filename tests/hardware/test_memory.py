import mmap
import os
import subprocess
import sys
import threading
import time

import pytest
from conftest import linux_only, wait_until, write_tree
from hypothesis import given
from hypothesis import strategies as st

import devicelab as lab
from devicelab.hardware.memory import idle_kernels, idle_kernels_advice, memory_limit
from devicelab.hardware.memory_split import from_smaps

MIB = 2**20


@linux_only
def test_known_allocations_land_with_their_owners(tmp_path):
    def experiment(path):
        with lab.stage("before"):
            pass
        with lab.stage("after"), open(path, "rb") as file:
            heap = b"x" * 100 * MIB
            untouched = mmap.mmap(-1, 500 * MIB, flags=mmap.MAP_PRIVATE)
            shared = mmap.mmap(-1, 20 * MIB)
            shared.write(bytes(20 * MIB))
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            sum(mapped[::4096])
            threading.stack_size(32 * MIB)
            threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
        return len(heap), len(untouched)

    (tmp_path / "a table.bin").write_bytes(os.urandom(30 * MIB))
    run = lab.fresh(experiment, tmp_path / "a table.bin")
    before, after = run["before"].memory, run["after"].memory
    for group, mib in {"heap": 100, "shared memory": 20, "mapped files": 30}.items():
        assert after[group].resident_mib - before[group].resident_mib == pytest.approx(mib, abs=3)
    assert after["heap"].address_mib - before["heap"].address_mib > 600
    assert after["stacks"].address_mib - before["stacks"].address_mib == pytest.approx(32, abs=1)
    assert after["Python"].resident_mib > 1
    assert after.total.resident_mib == pytest.approx(run["after"].memory_mib, rel=0.02)


@linux_only
def test_a_spike_between_samples_is_seen_and_belongs_to_its_own_stage():
    def experiment():
        with lab.stage("outer"):
            with lab.stage("spike"):
                mmap.mmap(-1, 80 * MIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
            with lab.stage("calm"):
                pass
        with lab.stage("worker"):
            subprocess.run([sys.executable, "-Sc", "import os; b'x' * 120 * 2**20; os._exit(0)"], check=True)

    run = lab.fresh(experiment)
    assert run["spike"].peak_mib - run["spike"].memory_mib == pytest.approx(80, abs=3)
    assert run["outer"].peak_mib == run["spike"].peak_mib
    assert run["calm"].peak_mib < run["calm"].memory_mib + 3
    assert 120 < run["worker"].peak_mib < 150


@linux_only
def test_forked_workers_share_their_pages():
    def experiment():
        held = b"x" * 200 * MIB
        with lab.stage("forked"):
            for _ in range(3):
                if not os.fork():
                    time.sleep(60)
        return len(held)

    stage = lab.fresh(experiment)["forked"]
    assert 200 < stage.memory_mib <= stage.peak_mib < 240
    assert stage.memory["heap"].resident_mib > 800
    assert stage.memory["heap"].proportional_mib < 230
    assert stage.memory["heap"].private_mib < 20


@pytest.mark.parametrize(
    ("path", "group"),
    [
        ("/env/site-packages/tensorflow/libtensorflow_cc.so.2", "TensorFlow"),
        ("/env/lib/libtorch_cpu.so", "PyTorch"),
        ("/env/site-packages/torch/lib/libtorch_cuda.so", "PyTorch"),
        ("/env/site-packages/torch/lib/libcudnn.so.9", "CUDA"),
        ("/env/site-packages/numpy.libs/libscipy_openblas64_-1.so", "BLAS"),
        ("/env/bin/python3.12 (deleted)", "Python"),
        ("/home/tensorflow/envs/torch/lib/libz.so.1", "other libraries"),
    ],
)
def test_libraries_are_grouped(path, group):
    entry = f"1000-101000 r-xp 00000000 08:01 7   {path}\nSize:  1024 kB\nRss:  512 kB\nPss:  256 kB\n"
    (part,) = from_smaps([entry.encode()]).parts
    assert (part.group, part.address_mib, part.resident_mib, part.proportional_mib) == (group, 1, 0.5, 0.25)


@given(st.lists(st.tuples(st.text("ab /.[]é(", max_size=12), st.sampled_from(["r-xp", "rw-p"]), st.integers(0, 999))))
def test_no_page_is_lost_whatever_the_names(mappings):
    text = "".join(f"1000-2000 {rights} 0 00:00 0  {name}\nRss: {kib} kB\n" for name, rights, kib in mappings)
    assert from_smaps([text.encode()]).total.resident_mib * 1024 == sum(kib for *_, kib in mappings)


def test_without_proc_the_totals_remain_and_the_gap_is_named(monkeypatch):
    def experiment():
        with lab.stage("held"):
            held = b"x" * 100 * MIB
        return len(held)

    monkeypatch.setenv("DEVICELAB_WITHOUT", "proc")
    memory = lab.fresh(experiment)["held"].memory
    assert 100 < memory.total.resident_mib < 150
    assert "Only Linux" in str(memory)


@pytest.mark.parametrize(
    ("cgroup", "system", "limit", "usage", "stat"),
    [
        ("0::/pod/box", "cgroup2 none rw", "memory.max", "memory.current", "inactive_file"),
        (
            "4:memory:/pod/box",
            "cgroup none rw,memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_an_outer_cgroup_binds_and_its_file_cache_counts_as_free(tmp_path, cgroup, system, limit, usage, stat):
    files = {"proc/self/cgroup": cgroup, "proc/self/mountinfo": f"1 2 0:3 / /cg rw - {system}"}
    files |= {"proc/meminfo": "MemTotal: 16777216 kB\nMemAvailable: 8388608 kB\n", f"cg/pod/box/{limit}": str(2**63)}
    assert memory_limit(write_tree(tmp_path, files)).limited_by == "hardware"
    files |= {f"cg/pod/{limit}": str(2048 * MIB), f"cg/pod/{usage}": str(900 * MIB)}
    found = memory_limit(write_tree(tmp_path, files | {"cg/pod/memory.stat": f"{stat} {400 * MIB}"}))
    assert (found.limit_mib, found.available_mib, found.limited_by) == (2048, 1548, "cgroup")


def test_an_experiment_is_stopped_before_the_machines_limit(monkeypatch):
    def experiment():
        held = []
        for _ in range(200):
            held.append(b"x" * 10 * MIB)
            time.sleep(0.01)

    monkeypatch.setenv("DEVICELAB_WITHOUT", "proc")
    monkeypatch.setenv("MEM_LIMIT", str(800 * MIB))
    with pytest.raises(lab.ExperimentError, match="there is room for"):
        lab.fresh(experiment)


@linux_only
def test_an_idle_kernel_is_named(tmp_path):
    pytest.importorskip("ipykernel")
    line = [sys.executable, "-m", "ipykernel_launcher", "-f", tmp_path / "k.json"]
    with subprocess.Popen(line, env={**os.environ, "JPY_SESSION_NAME": "/a/left_open.ipynb"}) as kernel:
        try:
            wait_until(lambda: "left_open.ipynb" in dict(idle_kernels()))
            assert "Shut their kernels down" in wait_until(idle_kernels_advice)
        finally:
            kernel.kill()
