"""The class list, its stored accounts and its shares of cores. None of this needs JupyterHub."""

import json
import os
import runpy
import shutil
from dataclasses import astuple
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import DEFAULT, Mock

import pytest
from class_list import Person, read_class_list
from conftest import ROOT, linux_only

from devicelab.base.errors import LabError
from devicelab.hardware.cores import Cores

pytestmark = linux_only

# Written by version 0.1.0, for a class of learner01 and zoe-o-neil that 李明 joined later.
RELEASED_ACCOUNTS = Path(__file__).with_name("accounts-0.1.0.json")


@pytest.fixture(scope="module")
def roster():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "classroom/roster.py")))


def enrolled(roster, folder, text):
    (folder / "class.csv").write_text(text, encoding="utf-8")
    return {
        account.name: account.user_id for account in roster.enrol(folder, read_class_list(folder / "class.csv").people)
    }


def test_each_gets_a_login_that_can_be_typed_beside_their_name(roster, tmp_path):
    logins = enrolled(roster, tmp_path, "Name\nZoë O'Neil\nLefèvre, Éloïse\n李明\n黎明\nИван Петров\nمحمد علي")
    assert list(logins) == ["zoe-o-neil", "eloise-lefevre", "liming", "liming-2", "ivan-petrov", "mhmd-ly"]
    assert (tmp_path / "logins.txt").read_text(encoding="utf-8").splitlines()[3].endswith("  黎明")
    assert roster.login_for("../Élève") == "eleve"
    assert list(enrolled(roster, tmp_path, "黎明\n李明")) == ["liming-2", "liming"]


def test_namesakes_keep_their_own_accounts_and_so_does_one_who_is_renamed(roster, tmp_path):
    first = enrolled(roster, tmp_path, "Name,Email\nBo Li,a@x.example\nBo Li,b@x.example")
    later = enrolled(roster, tmp_path, "Name,Email\nBo Li,c@x.example\nBo Wu,B@x.example\nBo Li,a@x.example")
    assert list(later) == ["bo-li-3", "bo-li-2", "bo-li"]
    assert first.items() <= later.items()


@pytest.mark.parametrize(
    "text",
    ["Wang Li\nLi Wang", "Name,Email\nAnn Lee,home@x.example\nBo Lee,home@x.example", "José Paz\nJose Paz"],
)
def test_the_same_list_gives_the_same_accounts(roster, tmp_path, text):
    assert list(enrolled(roster, tmp_path, text).items()) == list(enrolled(roster, tmp_path, text).items())


def test_nobody_gets_anothers_account(roster, tmp_path):
    enrolled(roster, tmp_path, "ID,Name\n1,Ada King\n2,Wei Zhang\n3,Wei Li")
    assert list(enrolled(roster, tmp_path, "ID,Name\n1,Wei Zhang\n2,Wei Li\n3,Wei Wu")) == [
        "wei-zhang",
        "wei-li",
        "wei-wu",
    ]
    enrolled(roster, tmp_path, "Name,Email\nBo Li,a@x.example\nBo Li,b@x.example")
    with pytest.raises(LabError, match="Can't tell whose account is whose"):
        enrolled(roster, tmp_path, "Bo Li")
    assert list(enrolled(roster, tmp_path, "bo-li-2")) == ["bo-li-2"]


def test_an_earlier_releases_accounts_keep_their_logins(roster, tmp_path):
    shutil.copy(RELEASED_ACCOUNTS, tmp_path / "accounts.json")
    king, lund = roster.enrol(tmp_path, ["king-ada-7-old-mark", "lund-bo"])  # as it read a row of a CSV
    logins = enrolled(roster, tmp_path, 'Student,ID\n"O\'Neil, Zoë",5\n李明,6\n"King, Ada",7\nBo Lund,8')
    assert logins == {"zoe-o-neil": 60601, "李明": 60602, "king-ada-7-old-mark": king.user_id, "lund-bo": lund.user_id}


def test_accounts_are_kept_and_never_share_an_id_or_a_password(roster, tmp_path):
    first = roster.enrol(tmp_path, ["a", "b"])
    second = roster.enrol(tmp_path, ["c", "a"])
    assert second[1] == first[0]
    assert len({account.user_id for account in first + second}) == 3
    assert len({account.password for account in first + second}) == 3
    for name in ("logins.txt", "accounts.json"):
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600


def test_the_accounts_of_an_earlier_release_open_whole(roster, tmp_path):
    file = tmp_path / "accounts.json"
    shutil.copy(RELEASED_ACCOUNTS, file)
    stored = json.loads(file.read_bytes())
    assert [astuple(account)[:3] for account in roster.enrol(tmp_path, [])] == [
        ("learner01", "hue3-8btx-z3fy", 60600),
        ("zoe-o-neil", "nxa6-pp8w-xjr7", 60601),
        ("李明", "q9vc-7jq4-mu5e", 60602),
    ]
    assert json.loads(file.read_bytes()) == stored

    [newcomer] = roster.enrol(tmp_path, ["newcomer"])
    assert newcomer.user_id > 60602
    assert json.loads(file.read_bytes())[:3] == stored


@pytest.mark.parametrize(
    ("stored", "text", "name"),
    [
        ("£ukasz Wa³êsa", "Łukasz Wałęsa", "Łukasz Wałęsa"),
        ("RenÃ© Roy", "René Roy", "René Roy"),
        ("Ada 12. King", "3. King, Ada", "Ada King"),
        ("Ana", "Nome;Sobrenome\nAna;Silva", "Ana Silva"),
    ],
)
def test_a_learner_whose_name_was_stored_wrongly_keeps_their_account(roster, tmp_path, stored, text, name):
    row = {"name": roster.login_for(stored), "password": "hue3-8btx-z3fy", "user_id": 60600, "full_name": stored}
    (tmp_path / "accounts.json").write_text(json.dumps([row]))
    assert enrolled(roster, tmp_path, text) == {row["name"]: 60600}
    assert json.loads((tmp_path / "accounts.json").read_bytes()) == [row | {"full_name": name}]


def test_new_names_are_confirmed_once_and_before_anything_is_written(roster, tmp_path):
    def decline(accounts):
        raise LabError(", ".join(account.name for account in accounts))

    ada, bo = (Person(name, name, name) for name in ("Ada King", "Bo Lund"))
    with pytest.raises(LabError, match=r"^ada-king$"):
        roster.enrol(tmp_path, [ada], decline)
    assert list(tmp_path.iterdir()) == []
    assert roster.enrol(tmp_path, [ada]) == roster.enrol(tmp_path, [ada], decline)
    with pytest.raises(LabError, match=r"^bo-lund$"):
        roster.enrol(tmp_path, [ada, bo], decline)


def test_two_classrooms_share_no_user_id(roster, tmp_path_factory):
    ids = [account.user_id for _ in range(2) for account in roster.enrol(tmp_path_factory.mktemp("class"), ["a", "b"])]
    assert len(set(ids)) == 4
    assert min(ids) > 2**16  # nor with one that has not been started since ids began at 60600


def classroom_with_shared_ids(folder):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    home = folder / "learners/learner01"
    (home / "lessons").mkdir(parents=True)
    shutil.copy(RELEASED_ACCOUNTS, folder / "accounts.json")
    (home / "lessons/work.txt").write_text("mine")
    (folder / "elsewhere").touch()
    (home / "link").symlink_to(folder / "elsewhere")
    for path in (home, *home.rglob("*"), folder / "elsewhere"):
        os.lchown(path, 60600, 60600)
    return home


def owners(home):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in (home, *home.rglob("*"))}


def test_classrooms_that_shared_ids_are_separated_with_their_files(roster, tmp_path):
    ids = set()
    for folder in (tmp_path / "first", tmp_path / "second"):
        home = classroom_with_shared_ids(folder)
        before = roster.enrol(folder, [])
        roster.separate_user_ids(folder)
        after = roster.enrol(folder, [])
        assert [astuple(account)[:2] for account in after] == [astuple(account)[:2] for account in before]
        assert owners(home) == {(after[0].user_id, after[0].user_id)}
        assert (home / "lessons/work.txt").read_text() == "mine"
        assert (folder / "elsewhere").stat().st_uid == 60600
        roster.separate_user_ids(folder)
        assert roster.enrol(folder, []) == after
        ids |= {account.user_id for account in before + after}
    assert len(ids) == 9


def test_an_interrupted_separation_is_finished_at_the_next_start(roster, tmp_path, monkeypatch):
    home = classroom_with_shared_ids(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "chown", Mock(wraps=os.chown, side_effect=[DEFAULT, KeyboardInterrupt]))
        roster.separate_user_ids(tmp_path)
    assert len(owners(home)) == 2
    roster.separate_user_ids(tmp_path)
    user_id = roster.enrol(tmp_path, [])[0].user_id
    assert owners(home) == {(user_id, user_id)}


def test_a_container_with_few_user_ids_is_named(roster, tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/uid_map").write_text("0 0 4294967295\n")
    roster.check_user_ids(tmp_path)
    (tmp_path / "proc/self/uid_map").write_text("0 1000 1\n1 100000 65536\n")
    with pytest.raises(LabError, match="container lacks the user ids"):
        roster.check_user_ids(tmp_path)


def test_damaged_accounts_are_not_overwritten(roster, tmp_path):
    (tmp_path / "accounts.json").write_text('[{"name": "a"')
    with pytest.raises(LabError, match="is damaged"):
        roster.enrol(tmp_path, ["a"])
    assert (tmp_path / "accounts.json").read_text() == '[{"name": "a"'


def test_cores_are_shared_out_whole_or_with_a_warning(roster):
    machine = Cores(logical=16, physical=8, allowed=tuple(range(16)), quota=None, usable=16, limited_by="hardware")
    assert roster.share_cores(machine, 4) == ([(0, 1), (2, 3), (4, 5), (6, 7)], None)
    assert roster.share_cores(machine, 2) == ([(0, 1, 2), (3, 4, 5)], None)  # the rest is the hub's
    assert "some share one" in roster.share_cores(machine, 12)[1]
    assert "30 learners will share 16 cores" in roster.share_cores(machine, 30)[1]
