import functools
import http.server
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

# A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# nohup does the same with SIGHUP. A handler that does nothing keeps pytest deaf to it, and is not inherited.
if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)

ROOT = Path(__file__).resolve().parents[1]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_a_sandbox = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox")
LEFT_OUT_UNLESS_ALL = ("install", "exhaustive")
LEFT_OUT_WHEN_QUICK = ("lessons", "browser", "slow")
KIT = (ROOT / "tests/gpu", ROOT / "tests/standin/test_stand_in.py", ROOT / "tests/standin/test_card.py")


def is_the_kit(config):
    """`pytest -m gpu` runs on machines that have no test tool but pytest, so it imports no other test."""
    return config.getoption("markexpr") == "gpu"


def pytest_configure(config):
    if is_the_kit(config):
        from card_report import CardReport

        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # the package may not be installed
        config.pluginmanager.register(CardReport(ROOT / "gpu-report.md"))
    else:
        from hypothesis import settings

        settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
        settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    if is_the_kit(config) and collection_path.is_file() and not any(map(collection_path.is_relative_to, KIT)):
        return True
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_card()):
        pytest.skip(reason)


@functools.cache
def why_no_card():
    import torch

    from devicelab.builds.installed import why_cards_go_unused

    if reasons := why_cards_go_unused("torch"):
        return " ".join(reasons)
    return None if torch.cuda.is_available() else "needs an NVIDIA GPU, and a PyTorch that can use it"


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The test runs on the stand-in, and again on a real card where there is one."""
    import torch

    import devicelab as lab

    torch.backends.cudnn.allow_tf32 = False
    with lab.use_gpu(stand_in=request.param == "stand-in") as chosen:
        assert chosen.real == (request.param == "real")
        yield chosen


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=f"leave out tests marked {', '.join(LEFT_OUT_WHEN_QUICK)}")
    parser.addoption("--all", action="store_true", help=f"also run tests marked {', '.join(LEFT_OUT_UNLESS_ALL)}")


def pytest_collection_modifyitems(config, items):
    markers = [] if config.getoption("--all") else list(LEFT_OUT_UNLESS_ALL)
    if config.getoption("--quick"):
        markers += LEFT_OUT_WHEN_QUICK
    left_out = {item for item in items if any(map(item.get_closest_marker, markers))}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def write_notebook(path, *sources):
    import nbformat

    cells = [nbformat.v4.new_code_cell(source) for source in ("import devicelab as lab", *sources)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def command(*words, env=None, **options):
    line = [sys.executable, "-m", "devicelab", *map(str, words)]
    env = {**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})}
    return subprocess.run(line, capture_output=True, encoding="utf-8", env=env, **options)


def assert_bad_input(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    """Environment variables under which a new process finds the cards in fake_nvml.cc."""
    from devicelab.experiment.compile_cpp import compiler

    if sys.platform != "linux" or not compiler():
        pytest.skip("needs Linux and a C++ compiler")
    folder = tmp_path_factory.mktemp("driver")
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        subprocess.run([compiler(), "-shared", "-fPIC", ROOT / "tests/fake_nvml.cc", "-o", folder / name], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """A function that writes a file in a new current folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(source, name="train.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
        return name

    return write


@pytest.fixture
def server():
    """Its `heard` lists each request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.server.heard.append(f"{self.command} {self.path}")
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("Content-Length", "4")
            self.end_headers()
            self.wfile.write(b"data")

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def without_sphinx(monkeypatch):
    """`check` writes a book of one page, for tests that are about something else."""
    from devicelab.teaching.book import book

    monkeypatch.setattr(book, "sources", lambda runs, report: {"index.html": str(report.html()).encode()})
    monkeypatch.setattr(book, "build", dict)
