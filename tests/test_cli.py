import importlib.metadata
import os
import signal
import subprocess
import sys
from unittest import mock

import psutil
import pytest
from conftest import assert_bad_input, command, linux_only, wait_until, write_notebook

import devicelab as lab
from devicelab import cli
from devicelab.tools.watch import spy


def test_a_bare_command_prints_its_help():
    result = command()
    assert (result.returncode, result.stdout) == (0, command("--help").stdout)
    assert "doctor" in result.stdout


def test_the_version_is_the_installed_one():
    assert command("--version").stdout == f"devicelab {lab.__version__}\n"
    assert lab.__version__ == importlib.metadata.version("devicelab")


def test_an_unknown_command_gets_one_line():
    assert_bad_input(command("frobnicate"), "invalid choice")


def in_a_shell(line, unbuffered="", **options):
    """`devicelab` and the rest of a shell's line. Gives the status and standard error."""
    words = ["sh", "-c", f'exec "$0" -m devicelab {line}', sys.executable]
    env = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(words, env=env, stderr=subprocess.PIPE, text=True, **options)
    return done.returncode, done.stderr


@linux_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("line", "status"), [("--help", 2), ("gpus", 2), ("review --csv .", 2), ("watch --json -- sh -c 'exit 7'", 7)]
)
def test_a_full_disk_on_standard_output_gets_one_line(tmp_path, line, status, unbuffered):
    write_notebook(tmp_path / "ada/a.ipynb")
    said = "devicelab: Can't write to standard output: No space left on device\n"
    assert in_a_shell(f"{line} >/dev/full", unbuffered, cwd=tmp_path) == (status, said)


@linux_only
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_is_quiet_and_keeps_the_verdict(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    assert in_a_shell("compat --check torch==2.7+cu128 --gpu 3.5", unbuffered, stdout=writer) == (1, "")
    os.close(writer)


@linux_only
def test_closed_streams():
    assert in_a_shell("gpus >&-") == (2, "devicelab: Can't write to standard output: it is closed\n")
    assert in_a_shell("explain <&-") == (2, "devicelab: Standard input is closed. Give the log as a file.\n")
    assert in_a_shell("frobnicate 2>/dev/full") == (2, "")


def test_running_out_of_memory_gets_one_line(monkeypatch, capsys):
    monkeypatch.setattr(lab, "trace", mock.Mock(side_effect=MemoryError))
    assert cli.main(["trace", "a.json"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "Out of memory" in line


@pytest.mark.parametrize("name", ["fit", "syncs"])
def test_what_follows_the_script_is_the_scripts_and_our_flags_there_get_a_line(name, monkeypatch, capsys):
    tool = mock.Mock(return_value=mock.Mock(error=None, interrupted=False))
    monkeypatch.setattr(lab, name, tool)
    theirs = ["--gpu=T4", "--steps", "9", "--lr", "1"]
    assert cli.main([name, "--steps", "2", "a.py", *theirs]) == 0
    assert tool.call_args.args == ("a.py", *theirs)
    assert {"gpu", "sandbox"}.isdisjoint(tool.call_args.kwargs)
    said = "devicelab: a.py gets --gpu. If you meant that for devicelab, put it before a.py.\n"
    assert capsys.readouterr().err == said
    cli.main([name, "--no-sandbox", "a.py"])
    assert (tool.call_args.kwargs["sandbox"], capsys.readouterr().err) == (False, "")


def test_our_flag_after_a_watched_command_gets_a_line():
    result = command("watch", sys.executable, "-c", "import sys; print(sys.argv[1])", "--lines")
    assert result.stdout == "--lines\n"
    assert "gets --lines. If you meant that for devicelab" in result.stderr.splitlines()[0]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--json", "doctor"], "Put --json after `doctor`"),
        (["fit", "--lr", "1", "a.py"], "put it after the script's name"),
        (["doctor", "--lines"], "see `devicelab doctor --help`"),
    ],
)
def test_a_flag_in_the_wrong_place_is_told_where_to_go(words, advice, capsys):
    assert cli.main(words) == 2
    assert advice in capsys.readouterr().err


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_nothing_is_left(words, folder, is_under_way, signal_name):
    """Kill the command once `is_under_way` holds for its descendants."""
    scratch = folder / "tmp"
    scratch.mkdir()
    env = os.environ | {"TMPDIR": str(scratch), "JUPYTER_RUNTIME_DIR": str(folder / "runtime")}
    with psutil.Popen([sys.executable, "-m", "devicelab", *map(str, words)], env=env, cwd=folder) as process:
        try:
            wait_until(lambda: is_under_way(process.children(recursive=True)), seconds=60)
        finally:
            started = process.children(recursive=True)
            process.send_signal(getattr(signal, signal_name))
    wait_until(lambda: not any(map(is_alive, started)))
    assert list(scratch.iterdir()) == []


@linux_only
def test_a_killed_start_shuts_jupyterlab_down(tmp_path):
    def addresses(_=None):
        return list(tmp_path.glob("runtime/jpserver-*.json"))

    assert_nothing_is_left(["start", "--no-browser", "--port", 0], tmp_path, addresses, "SIGKILL")
    assert addresses() == [], "JupyterLab removes this file only if it is given time to"


@linux_only
def test_a_killed_check_leaves_no_kernel_experiment_or_folder(tmp_path):
    experiment = f"def nap():\n    import time; open({str(tmp_path / 'begun')!r}, 'w'); time.sleep(60)"
    notebook = write_notebook(tmp_path / "a.ipynb", experiment, "lab.fresh(nap)")
    assert_nothing_is_left(["check", notebook], tmp_path, lambda _: (tmp_path / "begun").exists(), "SIGTERM")


@linux_only
def test_a_killed_watch_leaves_the_job_and_nothing_else(tmp_path):
    def has_py_spy(processes):
        return any(process.name() == "py-spy" and process.num_threads() > 1 for process in processes)

    with psutil.Popen([sys.executable, "-c", "import time; time.sleep(60)"]) as job:
        try:
            if not spy.may_read(job):
                pytest.skip(spy.FORBIDDEN["linux"])
            assert_nothing_is_left(["watch", "--lines", "--pid", job.pid], tmp_path, has_py_spy, "SIGKILL")
            assert is_alive(job)
        finally:
            job.kill()
