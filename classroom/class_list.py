"""Read who is in the class: a list of names, or the CSV of Canvas, Moodle or a spreadsheet.

Logins are permanent, so a row is a learner, or is plainly nobody, or the whole list is refused. Only where a
mistake would cost no more than a spare account is a row enrolled with a warning.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from names import BULLET, NOBODY, TITLE, first_name_first, is_words, may_be_more_than_a_name, why_no_name
from rows import Row, read_tables

from devicelab.base.errors import LabError
from devicelab.base.files import read_table

MAX_TITLE_ROWS = 20
MIN_ID_CHARACTERS = 4  # a shorter one only numbers the rows, and changes when one is added
MIN_SPACED_SHARE = 2 / 3  # of a column of whole names. Far fewer first names or surnames have a space
MISSING_CELLS = {"only a name", "no address", "no number or address"}
HEADINGS = read_table(Path(__file__).with_name("headings.toml"))
ANY_NAME = f"({HEADINGS['full']}|{HEADINGS['first']}|{HEADINGS['last']})"
FULL_NAME = f"{HEADINGS['full']}|{ANY_NAME}({HEADINGS['and']})?{ANY_NAME}"
NAME_HEADING = f"{ANY_NAME}|{FULL_NAME}"
KNOWN_HEADING = "|".join([NAME_HEADING, *HEADINGS["ids"], HEADINGS["others"]])


@dataclass(frozen=True)
class Person:
    name: str  # first name first
    as_written: str
    line: str  # their whole row
    id: str | None = None  # an address or a number, which tells namesakes apart


@dataclass(frozen=True)
class ClassList:
    people: list[Person]
    left_out: list[str]  # every other row that holds anything, for the instructor to look over
    doubtful: list[str]  # rows among `people` that could also be a heading or a footer


@dataclass(frozen=True)
class Columns:
    names: Sequence[int]  # to be joined in this order
    id: int | None


def read_class_list(file: Path, chosen: Sequence[str] = (), encoding: str = "utf-8") -> ClassList:
    """`chosen` are the headings or the numbers of the columns that hold the names, where the file does not show it.

    `encoding` is that of a file which is not UTF-8 and has no byte-order mark.
    """
    tables, comments = read_tables(file, encoding)
    rows = _likeliest(tables, chosen)
    header = _header(rows, chosen)
    body = _body(rows, header)
    if not body:
        raise LabError(f"{file} names nobody. Put one learner on each line.")
    if (not header or len(header.cells) == 1) and len(chosen) < 2 and all(map(_is_a_plain_line, body)):
        body = [replace(row, cells=[row.joined]) for row in body]
    columns = _columns(file, header, body, chosen)
    learners = {row.number: person for row in body if (person := _person(file, row, columns))}
    body = [row for row in body if row.number in learners]
    if not body:
        raise LabError(f"{file} names nobody. Put one learner on each line.")
    if header:
        _check_header(file, header, rows, body, columns)
    doubtful = _doubtful_edges(file, header, body, columns)
    _check_people(file, header, body, list(learners.values()))
    left_out = [row.joined for row in rows if row.number not in learners] + comments
    return ClassList(list(learners.values()), left_out, doubtful)


def _refusal(file: Path, row: Row, reason: str) -> LabError:
    return LabError(f"{file}, line {row.number}: {row.joined[:80]!r} {reason}")


def _which_column(file: Path, row: Row) -> LabError:
    cells = ", ".join(f"{at + 1} ({cell})" for at, cell in enumerate(row.cells) if cell)
    return LabError(
        f"Can't tell which column of {file} holds the learners' names. Line {row.number} has {cells}. Put one learner "
        "on each line, and say which with --column: by its heading, or by its number if the file has no headings. "
        "Give it twice for first and last names."
    )


def _usual_width(rows: Sequence[Row]) -> int:
    widths = sorted(len(row.cells) for row in rows)
    return widths[len(widths) // 2] if widths else 1


def _likeliest(tables: Sequence[list[Row]], chosen: Sequence[str]) -> list[Row]:
    """The first that has a row of headings, or else splits most lines. A name has commas, and a title has anything."""
    headed = [rows for rows in tables if _known_headings(_header(rows, chosen), chosen) > 1]
    split = [rows for rows in tables if _usual_width(_body(rows, _header(rows, chosen))) > 1]
    return [*headed, *split, tables[-1]][0]


def _columns_called(cells: Sequence[str], pattern: str) -> list[int]:
    bare = [re.sub(r"\(s\)|[\W_]", "", cell.casefold()) for cell in cells]
    return [at for at, heading in enumerate(bare) if re.fullmatch(pattern, heading)]


def _chosen_headings(row: Row, chosen: Sequence[str]) -> list[int]:
    cells = [cell.casefold() for cell in row.cells]
    wanted = [name.strip().casefold() for name in chosen if not name.isdecimal()]
    return [cells.index(name) for name in wanted if name in cells]


def _known_headings(row: Row | None, chosen: Sequence[str]) -> int:
    return len({*_columns_called(row.cells, KNOWN_HEADING), *_chosen_headings(row, chosen)}) if row else 0


def _header(rows: Sequence[Row], chosen: Sequence[str]) -> Row | None:
    """A learner may be called Last, a title may be "Participants", and a column may say "student" throughout."""
    candidates = []
    for row in rows[:MAX_TITLE_ROWS]:
        headings = _chosen_headings(row, chosen) or _columns_called(row.cells, NAME_HEADING)
        others = [other for other in rows if other.cells != row.cells]
        if headings and "@" not in row.text and not any(o.cell(at) == row.cell(at) for o in others for at in headings):
            candidates.append(row)
    return max(candidates, key=lambda row: (_known_headings(row, chosen), len(row.filled)), default=None)


def _is_a_title(row: Row) -> bool:
    """A learner may be called Course, but a title has no address."""
    return bool(TITLE.search(row.filled[0])) and "@" not in row.joined


def _body(rows: Sequence[Row], header: Row | None) -> list[Row]:
    """The rows below the header, without the titles and footers that say what they are."""
    body = list(rows)
    if header:
        body = [row for row in rows if row.number > header.number and row.cells != header.cells]
    while body and not header and _is_a_title(body[0]):
        body.pop(0)
    while body and _is_a_title(body[-1]) and not any(map(is_words, body[-1].filled[1:])):
        body.pop()
    return body


def _is_a_plain_line(row: Row) -> bool:
    """Its only commas are those of "King, Ada". A program that writes CSV puts no space after one."""
    return len(row.filled) == 1 or (all(map(is_words, row.filled)) and not re.search(r"[\t;|]|,[^\s,]", row.text))


def _columns_of_words(body: Sequence[Row]) -> list[int]:
    columns = [[row.cell(at) for row in body if row.cell(at)] for at in range(max(len(row.cells) for row in body))]
    return [at for at, cells in enumerate(columns) if sum(map(is_words, cells)) > len(cells) / 2]


def _columns(file: Path, header: Row | None, body: Sequence[Row], chosen: Sequence[str]) -> Columns:
    if header:
        ids = [at for pattern in HEADINGS["ids"] for at in _columns_called(header.cells, pattern)]
    else:
        ids = [at for at, cell in enumerate(body[-1].cells) if "@" in cell and len(body[-1].cells) > 1]
    if not chosen:
        names = _headed_columns(file, header, body) if header else [0]
        if not header and any(len(row.cells) > 1 for row in body):
            names = _columns_of_words(body)
            if len(names) != 1:
                raise _which_column(file, max(body, key=lambda row: len(row.filled)))
    elif all(name.isdecimal() and 0 < int(name) <= _usual_width(body) for name in chosen):
        names = [int(name) - 1 for name in chosen]
    else:
        names = _chosen_headings(header, chosen) if header else []
        if len(names) != len(chosen):
            raise LabError(f"{file} has no column called {' and '.join(chosen)}. It has {(header or body[0]).joined}.")
    return Columns(names, ids[0] if ids else None)


def _headed_columns(file: Path, header: Row, body: Sequence[Row]) -> list[int]:
    full = _columns_called(header.cells, FULL_NAME)
    first, last = (_columns_called(header.cells, HEADINGS[half]) for half in ("first", "last"))
    full = [at for at in full if at not in first + last]
    unknown = set(_columns_of_words(body)) - set(_columns_called(header.cells, KNOWN_HEADING))
    names = first + last if first and last else first + full + last  # "Name" beside "Vorname" is the other half
    if len(names) == 1:  # an unknown heading may stand over the other half
        spaced = [" " in cell for row in body if (cell := row.cell(names[0])) and not NOBODY.fullmatch(cell)]
        names_a_half = any(_columns_called(header.cell(at).split(), HEADINGS["last"]) for at in unknown)
        looks_whole = full and sum(spaced) >= MIN_SPACED_SHARE * len(spaced) and not names_a_half
        is_clear = looks_whole or not unknown or names == _columns_called(header.cells, HEADINGS["never_half"])
    elif len(names) == 2 and max(len(first), len(last), len(set(full) & set(names))) == 1:
        halves = [sorted((set(row.cell(at).replace(",", " ").split()) for at in names), key=len) for row in body]
        one_holds_the_other = all(shorter <= longer for shorter, longer in halves)
        is_clear = not one_holds_the_other and not any(min(names) < at < max(names) for at in unknown)
    else:
        is_clear = False
    if not is_clear:
        raise _which_column(file, header)
    return names


def _as_written(row: Row, columns: Columns) -> str:
    return ", ".join(row.cell(at) for at in sorted(columns.names) if row.cell(at))


def _name(row: Row, columns: Columns) -> str:
    return " ".join(first_name_first(row.cell(at)) for at in columns.names if row.cell(at))


def _person(file: Path, row: Row, columns: Columns) -> Person | None:
    name, as_written = _name(row, columns), _as_written(row, columns)
    if NOBODY.fullmatch(as_written or row.filled[0]) or NOBODY.fullmatch(name):
        return None
    id_cell = "" if columns.id is None else row.cell(columns.id)
    person_id = id_cell.casefold() if len(id_cell) >= MIN_ID_CHARACTERS else None
    if not name:
        if person_id or is_words(row.cell(0)):
            raise _refusal(file, row, "has no name. Add it, delete the line, or choose another column with --column.")
        return None
    for at in columns.names:
        if row.cell(at) and (reason := why_no_name(row.cell(at))):
            raise _refusal(file, row, reason)
    if _columns_called([name], FULL_NAME) or (TITLE.search(name) and not person_id):
        raise _refusal(file, row, "looks like a heading. Delete it, or if it is a learner, add a column of addresses.")
    return Person(name, as_written, ",".join(row.cells), person_id)


def _check_header(file: Path, header: Row, rows: Sequence[Row], body: Sequence[Row], columns: Columns) -> None:
    for row in body:
        if any(row.cells[len(header.cells) :]):
            raise _refusal(file, row, "has more cells than there are headings. Put one learner on each line.")
    usual = _usual_oddities(body, columns)
    for row in rows[: rows.index(header)]:  # sorting a sheet can put learners there
        name = _name(row, columns)
        is_a_title = _is_a_title(row) or len(row.filled) < min(len(each.filled) for each in body)
        if name and not is_a_title and not why_no_name(name) and _oddities(row, columns) <= usual:
            raise _refusal(file, row, "stands above the headings. Move it below them, or delete it if it is a title.")


def _oddities(row: Row, columns: Columns) -> set[str]:
    """The ways in which a title, an unknown heading or a footer tends to differ from a learner's row."""
    name = _name(row, columns)
    signs = {
        "one word": " " not in name,
        "ends in lower case": name.split(" ")[-1].islower(),
        "has a heading's word": _columns_called(name.split(), FULL_NAME),
        "numbered" if BULLET.match(row.filled[0]) else "not numbered": True,
        "only a name": len(row.filled) <= len(columns.names),
        "no address": "@" not in row.joined,
        "no number or address": all(map(is_words, row.filled)),
    }
    return {sign for sign, is_there in signs.items() if is_there}


def _usual_oddities(body: Sequence[Row], columns: Columns) -> set[str]:
    counts = Counter(sign for row in body for sign in _oddities(row, columns))
    return {sign for sign, count in counts.items() if count > (len(body) + 1) / 2 or count == len(body)}


def _doubtful_edges(file: Path, header: Row | None, body: Sequence[Row], columns: Columns) -> list[str]:
    """Such rows stand first, last or after an empty line. There a learner has an address, or looks like the others.

    A row that differs as a learner's may, by a name of one word or by empty cells, is returned. Any other is refused.
    """
    gaps = [row for row in body[1:] if row.follows_a_gap]
    edges = [*gaps, *body[1:][-1:]] if header else [body[0], *gaps, body[-1]]
    set_apart = []
    if len(body) > 2 and gaps == [body[1]]:
        set_apart = [body[0]]
    elif len(body) > 2 and gaps == [body[-1]]:
        set_apart = [body[-1]]
    usual = _usual_oddities(body, columns)
    doubtful = []
    for row in edges:
        odd = set() if "@" in row.joined else _oddities(row, columns) - usual
        may_be_a_learner = not row.follows_a_gap and (odd == {"one word"} or (header and odd <= MISSING_CELLS))
        if row in set_apart or (odd and not may_be_a_learner):
            raise _refusal(
                file,
                row,
                "is unlike the other lines, so it may be a title, a heading or a footer. If it is, delete it. If it "
                "is a learner, move it between two others, or directly below a heading such as Name.",
            )
        if odd:
            doubtful.append(row.joined)
    return doubtful


def _check_people(file: Path, header: Row | None, body: Sequence[Row], people: Sequence[Person]) -> None:
    surname_first = [person for person in people if "," in person.as_written]
    doubtful = [person for person in surname_first if may_be_more_than_a_name(person.as_written, bool(header))]
    surnames_come_first = len(surname_first) - len(doubtful) >= len(people) / 2
    seen = set()
    for row, person in zip(body, people, strict=True):
        if person in doubtful and len(row.filled) == 1 and not surnames_come_first:
            raise _refusal(
                file,
                row,
                "may be one person or two, or a name and something else. Put one name on each line, first name first, "
                "or add headings, such as Last name, First name.",
            )
        if (person.name.casefold(), person.id) in seen:
            raise _refusal(file, row, "is listed twice. For two people, add an initial, or a column of addresses.")
        seen.add((person.name.casefold(), person.id))
