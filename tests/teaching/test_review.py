import csv
import io
import json
import zipfile

import pytest
from conftest import assert_bad_input, command, linux_only, write_tree
from hypothesis import given
from hypothesis import strategies as st

import devicelab as lab
from devicelab.base import records
from devicelab.teaching import hand_ins

HOSTILE = "=cmd|'<script>alert(1)</script>\x1b[2J"


def notebook(outcome="passed", choice="All", used=1.9, saw="", **changes):
    results = [
        records.Guess("How many?", ("One", "All"), choice, "All"),
        records.Claim("Several cores", "held" if used > 1.3 else "refuted", None, "measured", {"cores_used": used}),
        records.Attempt("first", outcome, saw),
    ]
    outputs = [{"data": records.to_bundle(each)} for each in results]
    for output in outputs:
        output["data"][records.MIME_TYPE].update(changes)
    cells = [
        {"cell_type": "code", "source": "raise SystemExit", "execution_count": 1, "outputs": outputs},
        {"cell_type": "code", "metadata": {"tags": ["exercise:second"]}, "execution_count": None, "outputs": []},
    ]
    return json.dumps({"cells": cells})


@pytest.fixture
def room(tmp_path):
    files = {
        "one/renamed (1).ipynb": notebook(),
        "one/Copy.ipynb": notebook("failed", None).replace('"raise SystemExit"', "NaN"),
        "one/.ipynb_checkpoints/old.ipynb": notebook("failed"),
        "two/cut.ipynb": notebook()[:200],
        "two/later.ipynb": notebook(version=2),
        "empty/notes.txt": "",
        "loose.ipynb": notebook(),
        "broken.zip": "PK",
    }
    room = write_tree(tmp_path / "room", files)
    (room / "two/a.ipynb").write_text(notebook("failed", "One", 1.0, HOSTILE), encoding="utf-16")
    with zipfile.ZipFile(room / "three.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("work/a.ipynb", "\ufeff" + notebook("untried"))
        archive.writestr("__MACOSX/work/._a.ipynb", "junk")
    return room


def test_every_file_is_read_or_listed(room):
    report = json.loads(command("review", room, "--json").stdout)
    paths = {
        each["name"]: [saved["path"] for saved in each["notebooks"]] for each in report["learners"] if each["notebooks"]
    }
    assert paths == {
        "one": ["Copy.ipynb", "renamed (1).ipynb"],
        "three": ["work/a.ipynb"],
        "two": ["a.ipynb", "later.ipynb"],
    }
    assert sorted(each["path"] for each in report["skipped"]) == [
        "broken.zip",
        "empty",
        "loose.ipynb",
        "two/cut.ipynb",
        "two/later.ipynb",
    ]


def test_the_room_is_summed_up(room):
    review = lab.review(room)
    outcomes = {
        name: {who: each.outcome for who, each in attempts.items()} for name, attempts in review.exercises().items()
    }
    assert outcomes["first"] == {"one": "passed", "three": "untried", "two": "failed"}
    assert set(outcomes["second"].values()) == {"untried"}
    assert [each.choice for each in review.predictions()["How many?"].values()] == ["All", "All", "One"]
    assert "cores used: from 1.00 to 1.90" in str(review)
    assert "1 refuted: two" in str(review)


def test_learners_text_stays_text_and_nothing_is_overwritten(room, tmp_path):
    assert "\x1b" not in str(lab.review(room, out=tmp_path / "out"))
    page = (tmp_path / "out/review.html").read_text(encoding="utf-8")
    assert ("<script" in page, "&lt;script&gt;" in page, page.count("<circle")) == (False, True, 3)
    rows = list(csv.DictReader(io.StringIO(command("review", room, "--csv").stdout.lstrip("\ufeff"))))
    assert [row["detail"][:5] for row in rows if "cmd" in row["detail"]] == ["'=cmd"]
    (tmp_path / "out/review.csv").write_text("my marks")
    assert_bad_input(command("review", room, "--out", tmp_path / "out"), "won't be overwritten")
    assert_bad_input(command("review", room / "empty"), "a subfolder or a zip for each learner")


@linux_only
def test_a_link_to_somebody_elses_work_is_not_followed(room):
    (room / "empty/mine.ipynb").symlink_to(room / "one/Copy.ipynb")
    assert "empty/mine.ipynb" in [each.path for each in lab.review(room).skipped if "link" in each.reason]


@given(st.integers(0, len(notebook()) - 1), st.sampled_from([b"", b"\xff", b"null", b"[", b"0", b'"']))
def test_damage_is_listed_and_never_a_crash(at, byte):
    data = notebook().encode()
    assert list(hand_ins._parse(data[:at] + byte + data[at + 1 :], "a", "a"))


def casebook(**cases):
    attempts = [records.Attempt(name, outcome, hints=hints) for name, (outcome, hints) in cases.items()]
    outputs = [{"data": records.to_bundle(attempt)} for attempt in attempts]
    return json.dumps({"cells": [{"cell_type": "code", "execution_count": 1, "outputs": outputs}]})


def test_a_contest_is_ranked_by_cases_solved_and_then_by_hints_on_those(tmp_path):
    files = {
        "a/c.ipynb": casebook(leaky=("passed", 0), slow=("failed", 3)),
        "b/c.ipynb": casebook(leaky=("passed", 2), slow=("passed", 1)),
        "c/c.ipynb": casebook(leaky=("passed", 1), slow=("untried", 0)),
        "d/c.ipynb": casebook(leaky=("untried", 0), slow=("passed", 0)),
        "e/c.ipynb": casebook(leaky=("untried", 0), slow=("untried", 0)),
        "f/lesson.ipynb": notebook(),
    }
    review = lab.review(write_tree(tmp_path / "room", files), out=tmp_path / "out")
    (contest,) = [box for box in review.view().blocks if box.title == "The casebook"]
    assert [tuple(row) for row in contest.blocks[0].rows] == [
        (1, "b", 2, 3, "✓ (2)", "✓ (1)"),
        (2, "a", 1, 0, "✓", "✗"),
        (2, "d", 1, 0, "", "✓"),
        (4, "c", 1, 1, "✓ (1)", ""),
    ]
    assert "b,c.ipynb,exercise,leaky,passed,,2" in (tmp_path / "out/review.csv").read_text(encoding="utf-8-sig")


def test_a_class_without_cases_gets_no_contest(room):
    assert "The casebook" not in str(lab.review(room))
