"""How an answer is judged, and that each check rejects plausible mistakes and accepts different right answers.

The tests that run whole lessons show that each of their checks accepts its solution.
"""

import ast
import functools
import operator
import re
import runpy

import nbformat
import pytest
from conftest import write_tree

import devicelab as lab
from devicelab.base import course
from devicelab.base.saved_notebook import exercise_in
from devicelab.lesson.exercise import grade
from devicelab.lesson.exercise_file import load, names

every_exercise = pytest.mark.parametrize("name", names())


def run_cell(name, source, folder):
    """The answer that a cell defines."""
    write_tree(folder, {"cell.py": f"import devicelab as lab\n{source}\n"})
    return runpy.run_path(str(folder / "cell.py"))[name]


def exhaustive_if_it_starts_a_process(name):
    source = load(name).path.read_text(encoding="utf-8")
    starts_one = re.search(r"lab\.(fresh|watch|syncs)|shared_check|subprocess", source)
    return pytest.param(name, marks=[pytest.mark.exhaustive] if starts_one else [])


every_check = pytest.mark.parametrize("name", [exhaustive_if_it_starts_a_process(name) for name in names()])


@every_check
def test_a_plausible_mistake_is_rejected_for_what_it_does(name, tmp_path):
    task = load(name)
    for number, cell in enumerate(task.wrong):
        # Not through `grade`, which would turn an error into a rejection too.
        feedback = task.check(run_cell(name, cell, tmp_path / str(number)))
        print(feedback.text)
        assert not feedback.passed, cell


@every_check
def test_a_different_right_answer_is_accepted(name, tmp_path):
    task = load(name)
    for number, cell in enumerate(task.right):
        feedback = grade(task, run_cell(name, cell, tmp_path / str(number)))
        assert feedback.passed, f"{feedback.text}\n{cell}"


@every_exercise
def test_an_exercise_states_its_task_and_has_hints_and_enough_answers_to_try(name):
    task = load(name)
    assert ast.get_docstring(ast.parse(task.path.read_bytes()))
    assert isinstance(task.hints, tuple)
    assert task.hints
    assert len(set(task.wrong) - {task.starter}) >= 3
    assert len({task.solution, *task.right}) >= 2


@every_exercise
def test_the_starter_is_untried(name, tmp_path):
    task = load(name)
    assert grade(task, run_cell(name, task.starter, tmp_path)) is None


@every_exercise
def test_the_solution_is_a_cell_without_annotations(name, tmp_path):
    solution = load(name).solution
    run_cell(name, solution, tmp_path)
    for node in ast.walk(ast.parse(solution)):
        assert getattr(node, "annotation", None) is None
        assert getattr(node, "returns", None) is None


def test_every_exercise_is_in_one_lesson_beside_it_with_its_starter():
    in_lessons = []
    for lesson in course.notebooks_in(course.course_folder()):
        for cell in nbformat.read(lesson, 4).cells:
            if name := exercise_in(cell.metadata.get("tags")):
                task = load(name)
                assert cell.source == task.starter
                assert task.path.parent == lesson.parent / "exercises"
                in_lessons.append(name)
    assert sorted(in_lessons) == sorted(set(names())) == sorted(names())


ANNOTATED = '''
"""Add up."""
HINTS = ("Use sum.",)

def starter(
    numbers: list[int],
    *,
    first: int = 0,
) -> dict[str, int]:  # the starter's own comment
    # one before the body
    seen: list[int] = []

    def note(number: int) -> None:
        seen.append(number)

    return {"× starter: int": first}

solution: list[str] = ["solution"]  # one at the end
wrong_empty = []
wrong_script = "import os\\nos.getcwd()\\n"
wrongly_named = None
check = None
'''

PLAIN_STARTER = """def add_up(numbers, *, first=0):  # the starter's own comment
    # one before the body
    seen = []

    def note(number):
        seen.append(number)

    return {"× starter: int": first}"""


def test_a_cell_has_the_exercises_name_and_its_comments_but_no_annotations(tmp_path, monkeypatch):
    write_tree(tmp_path, {"1_theme/exercises/add_up.py": ANNOTATED, "1_theme/exercises/_shared.py": ""})
    monkeypatch.setattr(course, "course_folder", lambda: tmp_path)
    assert names() == ["add_up"]
    task = load("add_up")
    assert task.starter == PLAIN_STARTER
    assert task.solution == 'add_up = ["solution"]  # one at the end'
    assert task.wrong == ("add_up = []", 'add_up = """\nimport os\nos.getcwd()\n"""')


EDITED = """
from devicelab.lesson.exercise_file import Edits

starter = [1, 1]
solution = Edits({"1]": "2]"})
wrong = Edits({"[1": "[3"}, base="solution")
HINTS = check = None
"""


def test_edits_change_the_starter_or_the_answer_that_they_name(tmp_path, monkeypatch):
    write_tree(tmp_path, {"exercises/pair.py": EDITED, "exercises/unclear.py": EDITED.replace('"1]"', '"1"')})
    monkeypatch.setattr(course, "course_folder", lambda: tmp_path)
    task = load("pair")
    assert (task.solution, task.wrong) == ("pair = [1, 2]", ("pair = [3, 2]",))
    with pytest.raises(lab.LabError, match="'1' occurs 2 times"):
        load("unclear")


@pytest.mark.parametrize("name", ["nonesuch", "*", "_waits", "../examples/train_sensors", None, ["pick_two"]])
def test_an_unknown_name_gets_one_line_that_points_to_the_newer_lesson(name):
    with pytest.raises(lab.LabError, match=r"has no exercise called .* the newer one") as raised:
        lab.exercise(name, ...)
    assert len(raised.value._render_traceback_()) == 1


def test_a_starter_is_untried_whatever_its_comments_and_indentation(tmp_path):
    cell = "if True:\n  def usable_cores(cpu_max, allowed):\n    # later\n    return ..."
    assert grade(load("usable_cores"), run_cell("usable_cores", cell, tmp_path)) is None


def test_an_exercise_is_found_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lab.exercise("pick_two", ...)
    assert "Not tried yet: `pick_two`" in capsys.readouterr().out


def count_cores(cpu_max, allowed, least=1):
    quota, period = cpu_max.split()
    return allowed if quota == "max" else max(min(int(quota) // int(period), allowed), least)


class CoreCounter:
    def __call__(self, cpu_max, allowed):
        return count_cores(cpu_max, allowed)


def without_source(name):
    defined = {}
    exec(load(name).solution, defined)
    return defined[name]


RIGHT_ANSWERS = {
    "lambda": lambda cpu_max, allowed: count_cores(cpu_max, allowed),
    "partial": functools.partial(count_cores, least=1),
    "object": CoreCounter(),
    "method": CoreCounter().__call__,
    "cached": functools.cache(count_cores),
    "without source": without_source("usable_cores"),
}
WRONG_ANSWERS = {
    "lambda": lambda cpu_max, allowed: False,
    "partial": functools.partial(operator.is_),
    "builtin": operator.eq,
}


@pytest.mark.parametrize("kind", RIGHT_ANSWERS)
def test_any_callable_can_pass(kind):
    assert grade(load("usable_cores"), RIGHT_ANSWERS[kind]).text == "It is right in all 6 cases."


@pytest.mark.parametrize("kind", WRONG_ANSWERS)
def test_any_callable_can_fail_for_what_it_does(kind):
    feedback = grade(load("usable_cores"), WRONG_ANSWERS[kind])
    assert feedback.text == r"Given '200000 100000\n', 64, it returned False. It should return 2."


def stack(shards):
    import torch

    return torch.cat(shards)


@pytest.mark.slow
def test_a_lambda_passes_a_check_that_runs_in_a_fresh_process():
    feedback = grade(load("score_shards"), lambda model, shards, cores: model(stack(shards)).softmax(dim=1))
    assert feedback.passed, feedback.text


def test_an_answer_that_cannot_reach_a_fresh_process_is_told_so():
    feedback = grade(load("score_shards"), without_source("score_shards"))
    assert not feedback.passed
    assert "Define it in a notebook cell or in a file" in feedback.text


def test_an_answer_that_raises_gets_a_sentence_with_its_own_line(tmp_path):
    cell = "def usable_cores(cpu_max, allowed):\n    return 1 / 0"
    feedback = grade(load("usable_cores"), run_cell("usable_cores", cell, tmp_path / "devicelab"))
    assert not feedback.passed
    assert feedback.text.splitlines()[1:] == ["ZeroDivisionError: division by zero", "at: return 1 / 0"]


@pytest.mark.slow
def test_a_failed_attempt_shows_what_was_seen_and_offers_hints(tmp_path, capsys):
    cell = load("score_shards").starter.replace("max_workers=cores", "max_workers=2")
    lab.exercise("score_shards", run_cell("score_shards", cell, tmp_path))
    shown = capsys.readouterr().out
    saw = "Set up as on a server with 4 cores, its busy threads peaked at 8, so they would have to take turns."
    assert shown.startswith(f"✗ Not yet: `score_shards`\n{saw}")
    assert "busy threads" in shown.partition(saw)[2]
    assert shown.endswith("Hint 1\nHint 2\nHint 3\nShow a solution\n")
