"""What differs on Windows and macOS. These run on every system, and under Wine with scripts/wine.py."""

import _thread
import json
import os
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest
from conftest import command, wait_until, write_tree

import devicelab as lab
from devicelab.experiment.launcher import signal_name
from devicelab.experiment.tree import Tree, interpreter_of, is_venv_redirector
from devicelab.hardware.memory import MemoryLimit, room_mib
from devicelab.tools.watch import command as watch

ACCESS_VIOLATION = 0xC0000005


def test_watch_starts_the_python_that_the_path_names():
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    result = command("watch", "--", "python", "-c", "import sys; print(sys.prefix)", env={"PATH": path})
    assert result.stdout.splitlines()[0] == sys.prefix


def test_a_venvs_redirector_is_told_from_its_interpreter(tmp_path):
    write_tree(tmp_path, {"venv/pyvenv.cfg": ""})
    console = SimpleNamespace(cmdline=lambda: ["conhost.exe", "0x4"])
    real = SimpleNamespace(cmdline=lambda: ["base/python.exe", "a.py"], exe=lambda: tmp_path / "base/python.exe")
    redirector = SimpleNamespace(
        cmdline=lambda: ["python", "a.py"],
        exe=lambda: tmp_path / "venv/Scripts/python.exe",
        children=lambda: [console, real],
    )
    assert (is_venv_redirector(redirector), is_venv_redirector(real)) == (True, False)
    assert interpreter_of(redirector) is real


def test_a_crashs_status_is_named_and_fits_what_windows_exits_with(monkeypatch):
    statuses = []
    monkeypatch.setattr(os, "_exit", statuses.append)
    watch.exit_with(ACCESS_VIOLATION)
    watch.exit_with(3)
    assert statuses == [ACCESS_VIOLATION - 2**32, 3]
    assert signal_name(ACCESS_VIOLATION) == "SIGSEGV"


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_watch_exits_as_a_crashed_command_did():
    result = command("watch", "--json", "--", sys.executable, "-c", "import os; os.abort()")
    assert result.returncode == json.loads(result.stdout)["exit_code"] == 0xC0000409


@pytest.mark.parametrize("tool", ["watch", pytest.param("syncs", marks=pytest.mark.slow)])
@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere an interrupt is a signal, which other tests send")
def test_jupyters_interrupt_ends_the_script(tmp_path, tool):
    script, pid_file = tmp_path / "endless.py", tmp_path / "pid"
    script.write_text(
        f"import os, pathlib, time\npathlib.Path(r'{pid_file}').write_text(str(os.getpid()))\ntime.sleep(600)"
    )

    def interrupt():
        wait_until(lambda: pid_file.exists() and pid_file.read_text(), seconds=120)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        lab.watch(sys.executable, script) if tool == "watch" else lab.syncs(script, sandbox=False)
    wait_until(lambda: not psutil.pid_exists(int(pid_file.read_text())))


@pytest.mark.skipif(not lab.has("thread_times"), reason="needs each thread's time")
def test_the_main_thread_is_the_oldest_where_its_id_is_not_the_processs(monkeypatch):
    threads = [SimpleNamespace(id=number, user_time=1.0, system_time=0.0) for number in (2**30 + 8, 2**30 + 4)]
    monkeypatch.setattr(psutil.Process, "threads", lambda _: threads)
    tree = Tree(os.getpid())
    assert [tree.thread_name(key) for key in tree.thread_seconds()] == ["main thread", "other thread"]


@pytest.mark.parametrize(("limited_by", "expected_mib"), [("hardware", 4096), ("MEM_LIMIT", 700)])
def test_without_proc_little_free_memory_does_not_stop_an_experiment(monkeypatch, limited_by, expected_mib):
    monkeypatch.setenv("DEVICELAB_WITHOUT", "proc")
    assert room_mib(MemoryLimit(8192, 8192, 700, limited_by)) == expected_mib
