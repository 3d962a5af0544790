"""What to call a watched program on a page for others to read. Its folders and arguments may be private."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import psutil

from devicelab.experiment.tree import GONE

SCRIPT = re.compile(r"[^=\s]+\.(py|sh)")
MODULE = re.compile(r"[\w.]+")


def name_of_command(words: Sequence[str]) -> str:
    """The program, with its script or its module if that is the first thing that it is given."""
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
