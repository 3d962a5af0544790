"""Watch a function in a process of its own, and name its lines as the learner knows them."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO

from devicelab.base.files import temporary_folder
from devicelab.experiment.keeper import Keeper
from devicelab.experiment.script import SCRIPT_FILE, Script, script_for
from devicelab.tools.watch.command import watch_command
from devicelab.tools.watch.lines import Line
from devicelab.tools.watch.watched import Watched


def watch_function(
    function: Callable[..., object], arguments: Sequence[object], output: IO[bytes] | None, lines: bool
) -> Watched:
    import_path = [os.path.abspath(path) for path in sys.path]
    script = script_for(function, arguments, {}, import_path, measured=False)
    with temporary_folder() as folder, Keeper(folder) as keeper:
        command = [sys.executable, str(script.save_in(folder))]
        watched = watch_command(command, output=output, lines=lines, keeper=keeper)
    return replace(watched, lines=tuple(_at_its_origin(line, script) for line in watched.lines))


def _at_its_origin(line: Line, script: Script) -> Line:
    if not line.file.endswith(SCRIPT_FILE):
        return line
    if line.line not in script.origins:  # one of ours, which imports what the function names, or calls it
        return replace(line, file="start-up", code="")
    place, _, number = script.origins[line.line].rpartition(", line ")
    return replace(line, file=place, line=int(number))
