"""Recover a definition's source from a file or a notebook's cell, with the names and the values that it uses."""

import ast
import contextlib
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any, cast

from devicelab.base.errors import LabError
from devicelab.display.shell import ipython_shell

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

UNKNOWN = object()


@dataclass(frozen=True)
class Source:
    text: str  # valid on its own. An indented definition is put under `if True:`, which leaves its strings untouched
    place: str  # "Cell In[3]", or a file's name
    first_line: int  # the line of that place which the first line of `text` stands for


def source_of(thing: Any) -> Source:
    for filename, line in _candidates(thing):
        lines = linecache.getlines(filename)
        try:
            tree = ast.parse("".join(lines))
        except SyntaxError:
            continue
        if found := _find_lambda(tree, thing):
            return Source(f"({ast.get_source_segment(''.join(lines), found)})\n", place_of(filename), found.lineno)
        if node := _find_definition(tree, thing, line):
            first = _first_line(node)
            text = "".join(lines[first - 1 : node.end_lineno]).rstrip() + "\n"
            if node.col_offset:
                return Source("if True:\n" + text, place_of(filename), first - 1)
            return Source(text, place_of(filename), first)
    raise LabError(f"The source of `{thing.__name__}` can't be found. Define it in a notebook cell or in a file.")


def _candidates(thing: Any) -> list[tuple[str, int | None]]:
    """Files that may hold the definition, each with a line inside it where one is known."""
    if not inspect.isclass(thing):
        return [(thing.__code__.co_filename, thing.__code__.co_firstlineno)]
    # A class records no file, but its methods do. One without methods is looked for by name, in the newest cell first.
    found: list[tuple[str, int | None]] = []
    for member in vars(thing).values():
        if inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
            found += _candidates(inspect.unwrap(member))  # type: ignore[arg-type]
    if filename := getattr(sys.modules.get(thing.__module__), "__file__", None):
        found.append((filename, None))
    cells = [(number, name) for name in list(linecache.cache) if (number := _cell_number(name)) is not None]
    return found + [(name, None) for _, name in sorted(cells, reverse=True)]


def _first_line(node: Definition) -> int:
    return min(part.lineno for part in (node, *node.decorator_list))


def _find_definition(tree: ast.AST, thing: Any, line: int | None) -> Definition | None:
    for node in reversed(list(ast.walk(tree))):
        if not isinstance(node, Definition) or node.name != thing.__name__:
            continue
        same_kind = isinstance(node, ast.ClassDef) == inspect.isclass(thing)
        if same_kind and (line is None or _first_line(node) <= line <= (node.end_lineno or line)):
            return node
    return None


def _find_lambda(tree: ast.AST, thing: Any) -> ast.Lambda | None:
    """A line may hold several. Ours is the innermost whose body holds all of its instructions."""
    if thing.__name__ != "<lambda>":
        return None
    code = thing.__code__
    on_its_line = [
        node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    if not hasattr(code, "co_positions"):  # Python 3.10 keeps no columns, so it can't tell two apart
        return on_its_line[0] if len(on_its_line) == 1 else None
    return next((node for node in reversed(on_its_line) if _holds(node.body, code)), None)


def _holds(body: ast.expr, code: CodeType) -> bool:
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    for line, end_line, column, end_column in code.co_positions():
        # The instructions that only enter and leave the function have no width.
        if end_column and not start <= (line, column) <= (end_line, end_column) <= end:
            return False
    return True


def place_of(filename: str) -> str:
    """The name that a learner knows a file by, which for a notebook's cell is "Cell In[3]"."""
    number = _cell_number(filename)
    return filename if number is None else f"Cell In[{number}]"


def _cell_number(filename: str) -> int | None:
    """When the cell that IPython compiled under this name last ran."""
    shell = ipython_shell()
    if shell is None:
        return None
    if hasattr(shell.compile, "_filename_map"):
        return cast(int | None, shell.compile._filename_map.get(filename))
    if filename not in linecache.cache:
        return None
    # Colab's IPython 7 keeps no such map, so look for the cell's text in the history.
    text = "".join(linecache.getlines(filename)).strip()
    history = shell.history_manager.input_hist_parsed
    return max((number for number, cell in enumerate(history) if text and cell.strip() == text), default=None)


def scope_of(thing: Any) -> dict[str, Any]:
    """The names that a function or class can see from where it was made."""
    scope, functions = {}, [thing]
    if inspect.isclass(thing):
        scope = dict(getattr(sys.modules.get(thing.__module__), "__dict__", {}))
        functions = [member for member in vars(thing).values() if inspect.isfunction(member)]
    for function in functions:
        if function.__module__ != thing.__module__:
            continue
        if function is thing or function.__globals__.get("__name__") == thing.__module__:
            scope.update(function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that has no value yet
                scope[name] = cell.cell_contents
    if getattr(scope.get("open"), "__globals__", {}).get("__name__") == "IPython.core.interactiveshell":
        del scope["open"]  # every notebook has this wrapper, and the other process has the built-in
    return {name: value for name, value in scope.items() if not name.startswith("__")}


def free_names(text: str) -> set[str]:
    """The names that some source takes from outside. Those in annotations don't count."""
    names = set()
    tables = [symtable.symtable(f"from __future__ import annotations\n{text}", "source", "exec")]
    for table in tables:
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
        tables += table.get_children()
    return names - {"annotations"}


def submodules(text: str, scope: Mapping[str, Any]) -> Iterator[str]:
    """`import concurrent.futures` binds only `concurrent`, so look for what is reached through that name."""
    for node in ast.walk(ast.parse(text)):
        if not isinstance(node, ast.Attribute):
            continue
        dotted = ast.unparse(node)
        top = dotted.partition(".")[0]
        is_module = isinstance(sys.modules.get(dotted), ModuleType)
        if is_module and top != "devicelab" and scope.get(top) is sys.modules[top]:
            yield dotted


def fixed_values(node: ast.AST, thing: Any) -> Iterator[tuple[ast.expr, object]]:
    """Each expression that was evaluated along with a definition, and the value that it gave, or UNKNOWN."""
    if isinstance(node, ast.If | ast.Expr):  # what `source_of` puts around a definition
        yield from fixed_values(node.body[0] if isinstance(node, ast.If) else node.value, thing)
    if isinstance(node, Definition):
        yield from ((decorator, UNKNOWN) for decorator in node.decorator_list)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        function = inspect.unwrap(thing.fget if isinstance(thing, property) else thing)  # type: ignore[arg-type]
        yield from zip(node.args.defaults, getattr(function, "__defaults__", None) or (), strict=False)
        keyword_defaults = getattr(function, "__kwdefaults__", None) or {}
        for argument, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
            if default is not None:
                yield default, keyword_defaults.get(argument.arg, UNKNOWN)
    if isinstance(node, ast.ClassDef) and inspect.isclass(thing):
        for statement in node.body:
            if isinstance(statement, Definition):
                yield from fixed_values(statement, vars(thing).get(statement.name))
            elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                yield statement.value, _class_attribute(statement, thing)


def _class_attribute(statement: ast.Assign | ast.AnnAssign, owner: type) -> object:
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    name = ast.unparse(target)
    value = vars(owner).get(name, UNKNOWN)
    # A call of field() says more than its default, and a callable may be another name for a method.
    calls_field = isinstance(statement.value, ast.Call) and name in getattr(owner, "__dataclass_fields__", ())
    return UNKNOWN if calls_field or callable(value) else value


def replace_expressions(text: str, replacements: Mapping[ast.expr, str]) -> str:
    """Put other text in the place of these expressions. Every line keeps its number."""
    lines = text.encode().splitlines(keepends=True)  # ast counts columns in bytes
    for node in sorted(replacements, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        padded = "(" + replacements[node] + "\n" * (last - first) + ")"
        lines[first : last + 1] = [
            lines[first][: node.col_offset] + padded.encode() + lines[last][node.end_col_offset :]
        ]
    return b"".join(lines).decode()
