"""`watch --out`: the report as one web page, with its plot inside it, to keep or to send to somebody."""

import contextlib
import datetime
import os
import re
from collections.abc import Sequence
from pathlib import Path

import psutil

from devicelab.base.errors import LabError
from devicelab.base.files import write_whole
from devicelab.display.render import render
from devicelab.experiment.tree import GONE
from devicelab.tools.watch.watched import Watched

MARK = b'<meta name="generator" content="devicelab watch">'
HEAD_BYTES = 1000

SCRIPT = re.compile(r"[^=\s]+\.(py|sh)")
MODULE = re.compile(r"[\w.]+")


def check_page(out: Path) -> None:
    """Refuse before the job starts what would be refused after it."""
    try:
        if os.path.lexists(out) and not _is_our_page(out):
            raise LabError(f"{out} exists and is no page of watch's, so it won't be overwritten. Choose another name.")
        if not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
            raise LabError(f"Can't write {out}: {out.parent} is no folder that you may write to")
    except OSError as error:
        raise LabError(f"Can't write {out}: {error.strerror}") from None


def _is_our_page(out: Path) -> bool:
    if out.is_symlink() or not out.is_file():
        return False
    with out.open("rb") as file:
        return MARK in file.read(HEAD_BYTES)


def write_page(out: Path, watched: Watched, name: str) -> None:
    """`name` says what was watched."""
    check_page(out)  # the job may have written a file of that name
    ended = datetime.datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    page = render("tools/watch/page.html", name=name, ended=ended, report=watched.view().html())
    try:
        write_whole(out, page.encode(errors="replace"))
    except OSError as error:
        raise LabError(f"Can't write {out}: {error.strerror}") from None


def name_of_command(words: Sequence[str]) -> str:
    """The program, with any script or module that it is given first. Folders and arguments may be private."""
    program, *arguments = words
    if not os.path.exists(program):  # a process may have put its whole command line in its first word
        program = program.partition(" ")[0]
    name = Path(program).name
    for at, word in enumerate(arguments):
        if word.startswith("-"):
            continue
        option = arguments[at - 1] if at else ""
        if option == "-m" and MODULE.fullmatch(word):
            return f"{name} -m {word}"
        if SCRIPT.fullmatch(Path(word).name) and not option.endswith("c"):  # after -c comes code
            return f"{name} {Path(word).name}"
        break
    return name


def name_of_process(process: psutil.Process) -> str:
    with contextlib.suppress(*GONE):
        return f"{name_of_command(process.cmdline() or [process.name()])} (process {process.pid})"
    return f"Process {process.pid}"
