"""Load an exercise from its file in the installed course. docs/writing-lessons.md says what such a file holds."""

import ast
import inspect
import re
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from devicelab.base.course import EXERCISES_FOLDER, beside_lessons
from devicelab.base.errors import LabError
from devicelab.lesson.feedback import Feedback

SEE_NEWER_LESSON = "If this lesson is an old copy, open the newer one that `devicelab start` puts beside it."


@dataclass(frozen=True)
class Edits:
    """An answer that is written as changes to another."""

    changes: dict[str, str]  # {text that occurs once in the other's cell: new text}, made in order
    base: str = "starter"  # the other's name in the file

    def apply(self, cell: str) -> str:
        for old, new in self.changes.items():
            if cell.count(old) != 1:
                raise LabError(f"An edit needs text that occurs once, and {old!r} occurs {cell.count(old)} times")
            cell = cell.replace(old, new)
        return cell


@dataclass(frozen=True)
class Exercise:
    """`starter`, `solution` and each of the other `right` and `wrong` answers are a cell that defines `name`."""

    name: str
    path: Path
    check: Callable[[Any], Feedback]
    hints: tuple[str, ...]
    starter: str
    solution: str
    right: tuple[str, ...]
    wrong: tuple[str, ...]


def _files() -> list[Path]:
    """A file whose name starts with an underscore is no exercise: it holds a check that several share."""
    return beside_lessons(f"{EXERCISES_FOLDER}/[!_.]*.py")


def names() -> list[str]:
    return [path.stem for path in _files()]


def load(name: str) -> Exercise:
    path = next((path for path in _files() if path.stem == name), None)
    if path is None:
        raise LabError(f"The course has no exercise called {name!r}. {SEE_NEWER_LESSON}")
    defined = runpy.run_path(str(path))
    starter, solution = _cell(path, defined, "starter"), _cell(path, defined, "solution")
    right, wrong = _answers(path, defined, "right"), _answers(path, defined, "wrong")
    return Exercise(name, path, defined["check"], defined["HINTS"], starter, solution, right, wrong)


def _answers(path: Path, defined: dict[str, object], kind: str) -> tuple[str, ...]:
    """Those called `kind`, or `kind_SOMETHING`."""
    return tuple(_cell(path, defined, role) for role in defined if role.partition("_")[0] == kind)


def shared_check(path: Path) -> Callable[..., Feedback]:
    """The `check` in a file that several exercises use. They can't import it, since the course is no package."""
    check: Callable[..., Feedback] = runpy.run_path(str(path))["check"]
    return check


def _cell(path: Path, defined: dict[str, object], role: str) -> str:
    """What the file defines as `role`, as a learner would write it: under the exercise's name, with no annotations."""
    value = defined[role]
    if isinstance(value, Edits):
        return value.apply(_cell(path, defined, value.base))
    if isinstance(value, str) and "\n" in value:  # a whole script, which is kept in a file of its own
        return f'{path.stem} = """\n{value}"""'
    source = inspect.getsource(value) if inspect.isfunction(value) else _assignment(path, role)
    return re.sub(rf"\b{role}\b", path.stem, _without_annotations(source), count=1).strip()


def _assignment(path: Path, variable: str) -> str:
    """Its whole lines, so that a comment at the end comes along."""
    source = path.read_text(encoding="utf-8")
    lines = source.splitlines()
    statements = ["\n".join(lines[node.lineno - 1 : node.end_lineno]) for node in ast.parse(source).body]
    return next(statement for statement in statements if re.match(rf"{variable}\b", statement))


def _without_annotations(source: str) -> str:
    """The text is edited in place, since `ast.unparse` of the whole would lose its comments and blank lines."""

    def text_of(node: ast.AST) -> str:
        return ast.get_source_segment(source, node) or ""

    plain = source
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.AnnAssign):
            plain = plain.replace(f"{text_of(node.target)}: {text_of(node.annotation)}", text_of(node.target), 1)
        elif isinstance(node, ast.FunctionDef) and node.returns:
            signature, returns, _ = text_of(node).partition(f" -> {text_of(node.returns)}")
            for parameter in ast.walk(node.args):
                if isinstance(parameter, ast.arg):
                    parameter.annotation = None
            plain = plain.replace(signature + returns, f"def {node.name}({ast.unparse(node.args)})", 1)
    return plain
