"""The class: each learner's name, password and user id, and their share of the cores."""

import contextlib
import grp
import itertools
import json
import os
import pwd
import re
import secrets
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from anyascii import anyascii
from class_list import Person

from devicelab.base.errors import LabError
from devicelab.base.files import read_or_empty
from devicelab.hardware.cores import Cores

# Above those of SSSD, FreeIPA and systemd's containers. They get no entry in /etc/passwd.
# Each is drawn at random, so classrooms need not know of each other: two of 30 share one with a chance of 1 in 160,000.
USER_IDS = range(2_001_000_000, 2_147_000_000)
# Those in which instructors' programs save a list. A stored name may be one of these, read as Western European.
CODE_PAGES = ("utf-8", "cp1250", "cp1251", "cp1253", "cp1254", "cp1257", "cp850", "cp852", "mac-roman", "iso8859-2")
# None that is easily mistaken for another on a slip of paper.
PASSWORD_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
# A login is also a folder's name and a part of an address.
MAX_LOGIN_CHARS = 40
# With this many cores a learner can judge every claim, so only cores beyond them are left to the hub.
ENOUGH_CORES = 2


@dataclass(frozen=True)
class Account:
    """One row of accounts.json. Classrooms in use have that file, so these fields keep their names.

    Attributes:
        name: The login, and the name of the learner's folder.
        password: As it is handed out.
        user_id: The user and group id that owns the learner's files and runs their server.
        full_name, person_id: Their real name, and their address or number, where a class's list gave one.
    """

    name: str
    password: str
    user_id: int
    full_name: str | None = None
    person_id: str | None = None


def login_for(full_name: str) -> str:
    """Zoë O'Neil logs in as zoe-o-neil, and 李明 as liming."""
    words = re.findall(r"[a-z0-9]+", anyascii(unicodedata.normalize("NFC", full_name)).lower())
    return "-".join(words)[:MAX_LOGIN_CHARS].strip("-") or "learner"


def _login_in_version_1(line: str) -> str:
    """Accounts of that format hold no real name, so this is all that ties one to its line in the class's list."""
    return "-".join(_words(line))[:MAX_LOGIN_CHARS]


def enrol(
    folder: Path, people: Sequence[Person | str], confirm: Callable[[list[Account]], None] | None = None
) -> list[Account]:
    """The accounts of those given, or else of everybody so far. Their passwords are written to logins.txt.

    A string is a login with no real name. An account is kept for good, so that no two learners ever have one user id.
    `confirm` is shown the accounts that get a new real name, before anything is written, and raises to prevent that.
    """
    file = folder / "accounts.json"
    accounts = _read_accounts(file)
    logins = _existing_logins(people, accounts)
    known_as = {login: account.full_name for login, account in accounts.items()}
    for person in people:
        if person not in logins:
            login = person if isinstance(person, str) else _unused_login(person.name, accounts)
            logins[person] = login
            accounts[login] = Account(login, _new_password(), _new_user_id(accounts.values()))
        if isinstance(person, Person) and person.name != logins[person]:
            account = accounts[logins[person]]
            accounts[account.name] = replace(account, full_name=person.name, person_id=person.id or account.person_id)
    if not accounts:
        raise LabError("Say who is in the class, with --learners 30 or --names FILE")

    present = [accounts[logins[person]] for person in people] or list(accounts.values())
    newly_named = [account for account in present if account.full_name != known_as.get(account.name)]
    if confirm and newly_named:
        confirm(newly_named)
    _write_accounts(file, accounts.values())
    slips = [f"{account.name:24} {account.password}  {account.full_name or ''}".rstrip() for account in present]
    _write_secret(folder / "logins.txt", "".join(f"{slip}\n" for slip in slips))
    return present


def separate_user_ids(folder: Path) -> None:
    """Replace ids that another classroom may have too, and give each learner's files to the id that is stored.

    The ids are stored first, so that the next start finishes what an interrupted one began.
    """
    file = folder / "accounts.json"
    accounts = _read_accounts(file)
    for account in list(accounts.values()):
        if account.user_id not in USER_IDS:
            accounts[account.name] = replace(account, user_id=_new_user_id(accounts.values()))
            _write_accounts(file, accounts.values())
    for account in accounts.values():
        home = folder / "learners" / account.name
        if home.exists() and home.stat().st_uid not in (0, account.user_id):
            _hand_over(home.resolve(), account.user_id)


def _hand_over(home: Path, user_id: int) -> None:
    """No link is followed, and only the learner's own files change hands. The folder goes last, to show it is done."""
    old_id = home.stat().st_uid
    for _, folders, files, descriptor in os.fwalk(home):
        for name in folders + files:
            if os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_uid == old_id:
                os.chown(name, user_id, user_id, dir_fd=descriptor, follow_symlinks=False)
    os.chown(home, user_id, user_id)


def _existing_logins(people: Sequence[Person | str], accounts: dict[str, Account]) -> dict[Person | str, str]:
    """The surest sign is tried for everybody first. Where a sign fits two ways, nobody is given another's files."""
    logins: dict[Person | str, str] = {login: login for login in accounts if login in people}
    signs = (_is_as_stored, _has_their_name, _was_made_from_their_line, _is_renamed, _has_the_same_words, _was_misread)
    for is_theirs in signs:
        free = [account for account in accounts.values() if account.name not in logins.values()]
        waiting = [person for person in people if isinstance(person, Person) and person not in logins]
        claims = [(person, account.name) for person in waiting for account in free if is_theirs(person, account)]
        for person, login in claims:
            for other, its_login in claims:
                if (other == person) != (its_login == login):
                    raise LabError(
                        f"Can't tell whose account is whose: {person.line!r} fits {login}, and {other.line!r} fits "
                        f"{its_login}. List them as they were listed before, or by their logins."
                    )
            logins[person] = login
    return logins


def _is_as_stored(person: Person, account: Account) -> bool:
    return (person.name, person.id) == (account.full_name, account.person_id) or person.name == account.name


def _has_their_name(person: Person, account: Account) -> bool:
    return _words(person.name) == _words(account.full_name or "") and not _ids_differ(person, account)


def _was_made_from_their_line(person: Person, account: Account) -> bool:
    """A whole row of a CSV was once made a login, and its marks may have changed since."""
    if account.full_name is not None:
        return False
    if account.name in map(_login_in_version_1, (person.line, person.as_written, person.name)):
        return True
    pairs = zip(_words(person.line), account.name.split("-"), strict=False)
    alike = {word for word, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)}
    return alike > set(_words(person.name))


def _is_renamed(person: Person, account: Account) -> bool:
    shares_a_word = not set(_words(person.name)).isdisjoint(_words(account.full_name or ""))
    return person.id is not None and person.id == account.person_id and shares_a_word


def _has_the_same_words(person: Person, account: Account) -> bool:
    known_as = account.full_name or account.name
    return sorted(_words(person.name)) == sorted(_words(known_as)) and not _ids_differ(person, account)


def _was_misread(person: Person, account: Account) -> bool:
    """The stored name has a list's number in it, or is only one of two columns, or is in the wrong encoding."""
    if account.full_name is None or _ids_differ(person, account):
        return False
    halves = person.as_written.split(", ")
    if account.full_name in halves and set(halves) <= set(person.line.split(",")):
        return True
    spellings = [account.full_name]
    for western, code_page in itertools.product(("cp1252", "latin-1"), CODE_PAGES):
        with contextlib.suppress(UnicodeError):
            spellings.append(account.full_name.encode(western).decode(code_page))
    for spelling in spellings:
        words = sorted(word for word in _words(spelling) if not word.isdecimal())
        if words in (sorted(_words(person.name)), sorted(_words(person.as_written))):
            return True
    return False


def _ids_differ(person: Person, account: Account) -> bool:
    """Two addresses, or two numbers, that differ are two people. One of each may be one person in two exports."""
    ours, theirs = person.id, account.person_id
    return ours is not None and theirs is not None and ours != theirs and ("@" in ours) == ("@" in theirs)


def _words(name: str) -> list[str]:
    """Without case or accents, in their own script."""
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    return re.findall(r"[^\W_]+", "".join(letter for letter in decomposed if not unicodedata.combining(letter)))


def _unused_login(full_name: str, accounts: dict[str, Account]) -> str:
    login = plain = login_for(full_name)
    number = 1
    while login in accounts:
        number += 1
        login = f"{plain}-{number}"
    return login


def _read_accounts(file: Path) -> dict[str, Account]:
    if not file.exists():
        return {}
    try:
        return {row["name"]: Account(**row) for row in json.loads(file.read_bytes())}
    except (ValueError, TypeError, KeyError):
        raise LabError(f"{file} is damaged. Restore it: it alone says whose files are whose.") from None


def _write_accounts(file: Path, accounts: Iterable[Account]) -> None:
    rows = [{key: value for key, value in asdict(account).items() if value} for account in accounts]
    _write_secret(file, json.dumps(rows, indent=1))


def _new_user_id(accounts: Iterable[Account]) -> int:
    taken = {account.user_id for account in accounts}
    taken |= {user.pw_uid for user in pwd.getpwall()}
    taken |= {group.gr_gid for group in grp.getgrall()}
    while (user_id := secrets.choice(USER_IDS)) in taken:
        continue
    return user_id


def check_user_ids(root: Path = Path("/")) -> None:
    """A container may have been given only the first 65,536."""
    for name in ("uid_map", "gid_map"):
        lines = read_or_empty(root / "proc/self" / name).splitlines()
        given = [range(int(first), int(first) + int(count)) for first, _, count in map(str.split, lines)]
        if given and not any(USER_IDS[0] in ids and USER_IDS[-1] in ids for ids in given):
            raise LabError(
                f"This container lacks the user ids from {USER_IDS[0]:,} to {USER_IDS[-1]:,}, which keep classrooms "
                "apart. Run the classroom on the host, in a virtual machine, or in a container with all user ids."
            )


def _new_password() -> str:
    """Such as "k7mp-x2ra-9wtd"."""
    letters = "".join(secrets.choice(PASSWORD_LETTERS) for _ in range(12))
    return f"{letters[:4]}-{letters[4:8]}-{letters[8:]}"


def _write_secret(file: Path, text: str) -> None:
    """Whole or not at all, and never readable by others, not even for a moment."""
    partial = file.with_suffix(".partial")
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode=0o600)
    with open(descriptor, "w", encoding="utf-8") as stream:
        stream.write(text)
    partial.replace(file)


def share_cores(cores: Cores, learners: int) -> tuple[list[tuple[int, ...]], str | None]:
    """Each learner's cores, and a warning if they can't have their own."""
    if cores.usable < learners or cores.limited_by == "quota":
        return [cores.allowed] * learners, (
            f"{learners} learners will share {cores.usable} cores, so they will wait for one another, and claims that "
            "need idle cores will often be inconclusive. Use a larger machine, or have them work in pairs."
        )
    # `allowed` lists one logical core of each physical one first, and siblings disturb each other unseen.
    physical = max(len(cores.allowed) * cores.physical // cores.logical, 1)
    cores_each = max(physical // learners, 1)
    none_left_for_the_hub = physical == cores_each * learners
    if none_left_for_the_hub and cores_each > ENOUGH_CORES:
        cores_each -= 1
    shares = [cores.allowed[seat * cores_each : (seat + 1) * cores_each] for seat in range(learners)]
    if physical < learners:
        return shares, (
            f"{learners} learners have {physical} physical cores, so some share one and will see noisier times."
        )
    return shares, None
