import subprocess
import sys

import psutil
import pytest
from conftest import wait_until

from devicelab.base.errors import LabError
from devicelab.experiment.keeper import Keeper
from devicelab.experiment.launcher import Child, launch

SLEEP = [sys.executable, "-c", "import time; time.sleep(60)"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_wait_lasts_until_the_child_ends():
    child = launch([sys.executable, "-c", "raise SystemExit(3)"], keeper=None)
    child.wait()
    assert child.process.returncode == 3


def test_a_wait_can_be_cut_short_and_the_child_killed_with_its_family(tmp_path):
    pid_file = tmp_path / "pid"
    code = f"import subprocess as s; p = s.Popen({SLEEP}); print(p.pid, flush=True); p.wait()"
    with pid_file.open("wb") as output:
        child = launch([sys.executable, "-c", code], keeper=None, stdout=output)
    child.wait(until=lambda: pid_file.read_text().endswith("\n"))
    assert child.process.poll() is None
    grandchild = psutil.Process(int(pid_file.read_text()))
    child.kill()
    assert child.process.returncode not in (None, 0)
    wait_until(lambda: has_ended(grandchild))


def test_a_process_that_was_taken_over_ends_with_its_keeper():
    with subprocess.Popen(SLEEP) as process:
        with Keeper() as keeper:
            Child(process, keeper)
            assert process.poll() is None
        assert process.wait(timeout=10) != 0


def test_a_missing_program_is_named():
    with pytest.raises(LabError, match="Can't start no-such-program"):
        launch(["no-such-program"], keeper=None)
