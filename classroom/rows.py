"""Turn a class list's bytes into rows, without guessing their encoding."""

import codecs
import contextlib
import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from devicelab.base.errors import LabError
from devicelab.base.files import decode, read_bytes

MAX_LIST_MIB = 8  # a gradebook has a column for each assignment
SEPARATORS = "\t;|,"
SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx and .ods start, and .xls
BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# What a wrong encoding leaves. UTF-16 without its mark can be valid UTF-8, but is then full of control codes.
UNREADABLE = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\udc80-\udcff]")
INVISIBLE = re.compile("[\ufeff\u200b\x1a]")  # the last is DOS's end of file
COMMENT = re.compile(r"\s*#(?![,;|\t\d])")


@dataclass(frozen=True)
class Row:
    number: int  # of its line
    text: str
    cells: list[str]
    follows_a_gap: bool

    def cell(self, at: int) -> str:
        return self.cells[at] if at < len(self.cells) else ""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def joined(self) -> str:
        return ", ".join(self.filled)


def read_tables(file: Path, encoding: str) -> tuple[list[list[Row]], list[str]]:
    """The rows as each separator would split them, and the lines that are comments."""
    lines = _text(file, encoding).splitlines()
    tables = []
    for separator in SEPARATORS:
        with contextlib.suppress(csv.Error):
            tables.append(_split(lines, separator))
    if not tables:
        raise LabError(f"{file} can't be read as a list or as CSV. Is a quotation mark left open?")
    return tables, [line.strip() for line in lines if COMMENT.match(line)]


def _text(file: Path, encoding: str) -> str:
    data = read_bytes(file, MAX_LIST_MIB)
    if data.startswith(SPREADSHEETS):
        raise LabError(f"{file} is a spreadsheet's own format. Save it as CSV UTF-8.")
    text = decode(data)
    if not data.startswith(BYTE_ORDER_MARKS) and text.encode() != data:
        try:
            text = data.decode(encoding, errors="surrogateescape")
        except LookupError:
            raise LabError(f"--encoding takes a name such as cp1250 or mac-roman, not {encoding!r}") from None
        except UnicodeError:
            raise LabError(f"{file} is not {encoding} text. Save it as CSV UTF-8.") from None
    text = INVISIBLE.sub("", text)
    if found := UNREADABLE.search(text):
        raise LabError(
            f"{file}, line {len(text[: found.end()].splitlines())} is not {encoding} text, and its bytes would spell "
            "other names in each encoding. Save it as CSV UTF-8, or give its encoding, as in --encoding cp1250."
        )
    return unicodedata.normalize("NFC", text)


def _split(lines: Sequence[str], separator: str) -> list[Row]:
    kept = ["\n" if COMMENT.match(line) or re.fullmatch("sep=.", line) else f"{line}\n" for line in lines]
    reader = csv.reader(kept, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
    rows: list[Row] = []
    at = 0
    for raw_cells in reader:
        # A tab or a line break inside a cell stays, since it may part two people.
        cells = [re.sub(r"[^\S\t\n]+", " ", cell).strip() for cell in raw_cells]
        if any(cells):
            follows_a_gap = bool(rows) and not lines[at - 1].strip(f" {separator}")
            rows.append(Row(at + 1, lines[at].strip(), cells, follows_a_gap))
        at = reader.line_num
    return rows
