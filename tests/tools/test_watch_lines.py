import json
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from conftest import command, linux_only
from hypothesis import given
from hypothesis import strategies as st

import devicelab as lab
from devicelab.tools.watch import spy
from devicelab.tools.watch.lines import costliest_lines, mask_code

JOB = """\
import multiprocessing, sys, time

def load():
    time.sleep(2.5)

if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=load)
    worker.start()
    worker.join()
    sys.exit(5)
"""


def skip_where_forbidden(problem):
    if problem in spy.FORBIDDEN.values():
        pytest.skip(problem)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_the_line_is_named_in_the_main_process_and_in_its_worker(method, script):
    result = command("watch", "--json", "--lines", "--", sys.executable, script(JOB), method)
    report = json.loads(result.stdout)
    skip_where_forbidden(report["lines_problem"])
    first = {line["where"]: line for line in reversed(report["lines"])}
    assert (first["main process"]["code"], first["main process"]["line"]) == ("worker.join()", 9)
    assert (first["workers"]["code"], first["workers"]["function"]) == ("time.sleep(2.5)", "load")
    assert first["workers"]["share"] > 0.6
    assert (result.returncode, report["lines_problem"]) == (5, None)


@linux_only
def test_a_python_that_starts_late_is_read_and_py_spy_is_not_counted(script):
    job = script("import time\ntime.sleep(1.5)")
    result = command("watch", "--json", "--lines", "--", "sh", "-c", 'sleep 1; "$0" "$1"; true', sys.executable, job)
    report = json.loads(result.stdout)
    skip_where_forbidden(report["lines_problem"])
    assert (report["lines"][0]["code"], report["peak_threads"]) == ("time.sleep(1.5)", 2)


def test_a_block_has_lines_too_and_leaves_no_process_behind():
    children = psutil.Process().children()
    with lab.watch(lines=True) as watching:
        time.sleep(1.5)
    skip_where_forbidden(watching.report.lines_problem)
    assert "time.sleep(1.5)" in str(watching.report)
    assert psutil.Process().children() == children


@linux_only
def test_where_the_system_forbids_it_the_report_says_so_and_gives_the_rest(monkeypatch):
    def forbidden(path, *_):
        raise PermissionError(13, "Permission denied", path)

    monkeypatch.setattr(spy, "open", forbidden, raising=False)
    watched = lab.watch(sys.executable, "-c", "import time; time.sleep(1)", lines=True)
    assert watched.lines == ()
    assert all(part in str(watched) for part in ("Peak memory", "could not be read", "ptrace_scope"))


@linux_only
def test_a_command_with_no_python_says_so():
    assert lab.watch("sleep", "0.3", lines=True).lines_problem == "No Python process was seen."


STACKS = r"""
process 1:"python a.py --names 'x;y'";thread (1): MainThread;<module> (C:\My Jobs (old)\a.py:3);__next__ (C:\env\Lib\site-packages\torch\dataloader.py:7) 30
process 1:"python a.py";thread (1): MainThread;<module> (C:\My Jobs (old)\a.py:4) 10
process 1:"python a.py";thread (1): MainThread 5
process 1:"python a.py";thread (0x2F): QueueFeederThread;wait (C:\env\Lib\threading.py:9) 40
process 1:"python a.py";process 2:"python a.py";thread (2): MainThread;<module> (/a.py:3);BaseProcess._bootstrap (/usr/lib/python3.13/multiprocessing/process.py:1);select (/usr/lib/python3.13/selectors.py:5) 10
process 1:"python a.py";process 2:"python a.py";thread (2): MainThread;<module> (/a.py:3);BaseProcess._bootstrap (/usr/lib/python3.13/multiprocessing/process.py:1);Photos.__getitem__ (/a.py:20) 30
"""  # noqa: E501


def test_time_goes_to_the_innermost_own_line_but_not_to_a_forked_workers_parent():
    assert [(each.where, each.share, each.file, each.line, each.inside) for each in costliest_lines(STACKS)] == [
        ("main process", 0.75, r"C:\My Jobs (old)\a.py", 3, "__next__ (dataloader.py)"),
        ("main process", 0.25, r"C:\My Jobs (old)\a.py", 4, ""),
        ("workers", 0.75, "/a.py", 20, ""),
        ("workers", 0.25, "/usr/lib/python3.13/selectors.py", 5, ""),
    ]


@given(st.integers(0, len(STACKS)), st.integers(0, 30), st.text(';:() \n0129"a', max_size=8))
def test_damaged_stacks_give_shares_of_at_most_the_whole(at, length, noise):
    lines = costliest_lines(STACKS[:at] + noise + STACKS[at + length :])
    for where in ("main process", "workers"):
        assert sum(line.share for line in lines if line.where == where) <= 1.001


@pytest.mark.parametrize(
    "code",
    [
        'Client(api_key="SECRET").ask()',
        "get(url, headers={'Authorization': 'Bearer SECRET'})",
        'engine("postgres://ada:SECRET@db/runs")',
        'os.system(f"curl -u ada:SECRET {url}")',
        'call("it\\"s", b"SECRET")  # or SECRET',
        'run("""SECRET',
    ],
)
@pytest.mark.parametrize(
    "secret", ["hunter2", "sk-proj-" + "aB3" * 40, "wJalrXUtn/K7MDENG/bPxRfi", "p@ss w0rd!", "env-word"]
)
def test_a_secret_in_a_line_is_masked(code, secret, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "env-word")
    masked = mask_code(code.replace("SECRET", secret))
    assert secret[:6] not in masked
    assert masked.startswith(code[:4])


def test_masking_keeps_ordinary_code_but_no_value_beside_a_secrets_name():
    for code in (
        'x = tokenizer(open("data/train.csv").read(), max_length=4096).to("cuda:0") @ self.net.weight',
        'print(f"Loss {loss:.3f}\\n", sorted(batch.keys()), Wav2Vec2ForSequenceClassification.load(name))',
    ):
        assert mask_code(code) == code
    assert mask_code('login("ada", "swordfish", 123456)') == 'login("<private>", "<private>", <private>)'


def test_the_page_holds_no_secret(script):
    job = script("import time\n(lambda **_: time.sleep(1))(api_key='hunter2')")
    watched = lab.watch(sys.executable, job, lines=True, out="page.html")
    skip_where_forbidden(watched.lines_problem)
    page = Path("page.html").read_text(encoding="utf-8")
    assert ("time.sleep(1)" in page, "hunter2" in page) == (True, False)


def test_with_no_temporary_folder_the_job_is_still_seen_to_its_end(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    watched = lab.watch(sys.executable, "-c", "raise SystemExit(3)", lines=True)
    assert (watched.exit_code, "temporary folder" in watched.lines_problem) == (3, True)


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_block_ends_while_a_fork_of_it_lives_on():
    with lab.watch(lines=True):
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))
        worker.start()
    assert worker.is_alive()
    worker.kill()
    worker.join()


def nap(seconds):
    time.sleep(seconds)


def test_a_function_is_watched_at_its_own_lines():
    watched = lab.watch(nap, 1.5, lines=True)
    skip_where_forbidden(watched.lines_problem)
    first = watched.lines[0]
    assert (first.file, first.line, first.code) == (__file__, nap.__code__.co_firstlineno + 1, "time.sleep(seconds)")
    assert watched.exit_code == 0


def test_a_workers_stack_that_was_cut_short_is_still_the_workers_and_one_line_is_one_row():
    start = 'process 7:"python";thread (8): MainThread'
    whole = f"{start};_bootstrap (/usr/lib/python3.12/multiprocessing/process.py:314);load (/job.py:7)"
    (line,) = costliest_lines(f"{whole} 5\n{whole};<genexpr> (/job.py:7) 4\n{start};<genexpr> (/job.py:7) 1")
    assert (line.where, line.line, line.share) == ("workers", 7, 1)


def test_a_process_that_is_seen_importing_multiprocessing_is_no_worker():
    main = 'process 7:"python";thread (7): MainThread;<module> (/job.py:1)'
    importing = "_find_and_load (<frozen importlib._bootstrap>:9);<module> (/lib/python3.13/multiprocessing/spawn.py:9)"
    assert {line.where for line in costliest_lines(f"{main};{importing} 1\n{main} 9")} == {"main process"}
