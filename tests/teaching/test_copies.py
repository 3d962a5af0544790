import json
import re
import shutil
import sys
from copy import deepcopy

import nbformat
import pytest
from conftest import ROOT, assert_bad_input, command, write_notebook, write_tree

from devicelab.base.course import COPY_RECORD, FIRST_LESSON, GLOSSARY, course_folder, notebooks_in
from devicelab.teaching import copies
from devicelab.teaching.copies import Copied, copy_lessons

RUN_IN_B9806CE = ROOT / "tests/released/saved_by_b9806ce.ipynb"
OFFER = {"a.ipynb": "a.new.ipynb"}


def test_a_learner_gets_lessons_and_pictures_but_no_solutions(tmp_path):
    copy_lessons(tmp_path)
    assert len(notebooks_in(tmp_path)) == len(notebooks_in(course_folder()))
    assert (tmp_path / "pictures/two_clocks.svg").is_file()
    for name in ("exercises", "recordings.json", "recorded_claims.json"):
        assert list(course_folder().rglob(name))
        assert not list(tmp_path.rglob(name))


def test_a_lesson_that_was_only_opened_is_renewed(tmp_path):
    notebook = nbformat.read(RUN_IN_B9806CE, 4)  # it keeps the metadata that JupyterLab wrote
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    as_copied = nbformat.v4.new_notebook(cells=deepcopy(notebook.cells))
    for cell in as_copied.cells:
        cell.metadata = {"tags": cell.metadata.get("tags", [])}
    nbformat.write(as_copied, tmp_path / FIRST_LESSON)
    record = {FIRST_LESSON: [copies.version_of(tmp_path / FIRST_LESSON).fingerprint]}
    (tmp_path / COPY_RECORD).write_text(json.dumps(record))
    nbformat.write(notebook, tmp_path / FIRST_LESSON)
    assert copy_lessons(tmp_path).renewed == [FIRST_LESSON]
    assert (tmp_path / FIRST_LESSON).read_bytes() == (course_folder() / FIRST_LESSON).read_bytes()


def test_the_command_names_a_first_release_that_was_run_and_leaves_it_whole(tmp_path):
    shutil.copy(RUN_IN_B9806CE, tmp_path / FIRST_LESSON)
    assert "0_start_here.ipynb  ->  0_start_here.new.ipynb" in command("start", "--copy-only", tmp_path).stderr
    assert (tmp_path / FIRST_LESSON).read_bytes() == RUN_IN_B9806CE.read_bytes()
    assert (tmp_path / "0_start_here.new.ipynb").read_bytes() == (course_folder() / FIRST_LESSON).read_bytes()


def test_a_file_in_the_way_is_bad_input(tmp_path):
    (tmp_path / "mine").write_text("no folder")
    assert_bad_input(command("start", "--copy-only", tmp_path / "mine"), "Can't copy the lessons")


@pytest.fixture
def course(tmp_path, monkeypatch):
    """A course of one lesson, which names its picture."""
    folder = write_tree(tmp_path / "course", {"one.svg": "first", GLOSSARY: "first"})
    write_notebook(folder / "a.ipynb", f"'one.svg {GLOSSARY}'")
    monkeypatch.setattr(copies, "course_folder", lambda: folder)
    return folder


@pytest.fixture
def mine(course, tmp_path):
    copy_lessons(tmp_path / "mine")
    return tmp_path / "mine"


def run(file):
    notebook = nbformat.read(file, 4)
    notebook.cells[0].execution_count = 1
    nbformat.write(notebook, file)


def edit(file):
    notebook = nbformat.read(file, 4)
    notebook.cells.append(nbformat.v4.new_markdown_cell("My note"))
    nbformat.write(notebook, file)


def damage(file):
    file.write_bytes(file.read_bytes()[:-10])


def link(file):
    if sys.platform == "win32":
        pytest.skip("Windows lets only some users make a link")
    file.symlink_to(file.replace(file.parent.parent / "elsewhere.ipynb"))


def lock(file):
    file.chmod(0o444)


every_touch = pytest.mark.parametrize("touch", [run, edit, damage, link, lock])


def test_only_what_is_missing_is_added(mine):
    (mine / "one.svg").unlink()
    assert copy_lessons(mine) == Copied(added=["one.svg"])


def test_an_untouched_copy_is_renewed_and_what_the_course_dropped_stays(course, mine):
    write_notebook(course / "a.ipynb", "'second'")
    (course / "one.svg").unlink()
    assert copy_lessons(mine) == Copied(renewed=["a.ipynb"])
    assert (mine / "a.ipynb").read_bytes() == (course / "a.ipynb").read_bytes()
    assert (mine / "one.svg").exists()


@every_touch
def test_work_on_the_current_version_gets_no_offer(touch, mine):
    touch(mine / "a.ipynb")
    before = (mine / "a.ipynb").read_bytes()
    assert copy_lessons(mine) == Copied()
    assert (mine / "a.ipynb").read_bytes() == before


@every_touch
def test_work_on_an_older_version_stays_and_the_newer_is_put_beside_it_once(touch, course, mine):
    touch(mine / "a.ipynb")
    before = (mine / "a.ipynb").read_bytes()
    write_notebook(course / "a.ipynb", "'second'")
    assert copy_lessons(mine) == copy_lessons(mine) == Copied(offered=OFFER)
    assert (mine / "a.ipynb").read_bytes() == before
    assert (mine / "a.new.ipynb").read_bytes() == (course / "a.ipynb").read_bytes()
    (mine / "a.new.ipynb").unlink()
    assert copy_lessons(mine) == Copied()


def test_an_offer_is_renewed_in_its_turn_unless_it_was_worked_on(course, mine):
    run(mine / "a.ipynb")
    for version in ("'second'", "'third'"):
        write_notebook(course / "a.ipynb", version)
        assert copy_lessons(mine).offered == OFFER
    run(mine / "a.new.ipynb")
    write_notebook(course / "a.ipynb", "'fourth'")
    assert copy_lessons(mine).offered == {"a.ipynb": "a.new2.ipynb"}
    assert "third" in (mine / "a.new.ipynb").read_text()


@every_touch
@pytest.mark.parametrize("name", ["a.ipynb", "renamed.ipynb"])
def test_a_picture_stays_for_as_long_as_an_older_lesson_names_it(touch, name, course, mine):
    touch((mine / "a.ipynb").replace(mine / name))
    write_notebook(course / "a.ipynb", "'one.svg, corrected'")
    write_tree(course, {"one.svg": "second", GLOSSARY: "second"})
    assert copy_lessons(mine).renewed == [GLOSSARY]
    (mine / name).chmod(0o644)  # Windows deletes no read-only file
    (mine / name).unlink()
    assert copy_lessons(mine).renewed == ["one.svg"]


def test_a_file_that_can_not_be_written_is_named_and_the_rest_are_copied(course, tmp_path):
    write_tree(course, {"blocked/two.svg": "first"})
    copied = copy_lessons(write_tree(tmp_path / "mine", {FIRST_LESSON: "mine", "blocked": "no folder"}))
    assert sorted(copied.added) == ["a.ipynb", GLOSSARY, "one.svg"]
    assert re.search(r"blocked/two.svg: .*exists", str(copied))


def test_with_a_damaged_record_nothing_is_replaced(course, mine):
    (mine / COPY_RECORD).write_text("[1")
    write_notebook(course / "a.ipynb", "'second'")
    assert copy_lessons(mine) == Copied(offered=OFFER)
