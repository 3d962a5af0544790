"""A notebook that a release saved still opens."""

import shutil
from pathlib import Path

import devicelab as lab
from devicelab.base import saved_notebook
from devicelab.base.records import Attempt, Claim, Experiment, Guess

# By JupyterLab, after a guess and a solved exercise on a busy machine.
SAVED = Path(__file__).with_name("saved_by_b9806ce.ipynb")
QUESTION = "A program sleeps for a second. How many cores does it use meanwhile?"


def test_a_saved_notebook_opens_whole():
    saved = saved_notebook.parse(SAVED.read_bytes())
    assert saved.unreadable_records() == 0
    assert saved.records_of(Guess) == (Guess(QUESTION, ("None", "One", "All"), choice="All", answer="None"),)
    assert [(each.name, each.outcome) for each in saved.records_of(Attempt)] == [("busiest_stage", "passed")]
    assert [each.name for each in saved.records_of(Experiment)] == ["wait_then_work", "same_work_again"]
    held, disturbed = saved.records_of(Claim)
    assert (held.outcome, held.figures) == ("held", {"cores_used": 0.00024020209341664})
    assert (disturbed.outcome, "took 1.62 cores" in disturbed.reason) == ("inconclusive", True)


def test_its_guess_comes_back_and_its_work_is_reviewed(tmp_path, monkeypatch):
    (tmp_path / "learner").mkdir()
    monkeypatch.setenv("JPY_SESSION_NAME", str(shutil.copy(SAVED, tmp_path / "learner" / "0_start_here.ipynb")))
    assert lab.predict(QUESTION, "None", "One", "All").choice == "All"
    (learner,) = lab.review(tmp_path).learners
    assert [each.outcome for each in learner.notebooks[0].exercises] == ["passed"]
