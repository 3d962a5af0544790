"""Turn functions, classes and values into the source that rebuilds them in another process."""

import ast
import builtins
import copy
import inspect
import math
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any

from devicelab.base.errors import LabError
from devicelab.experiment import objects
from devicelab.experiment.inside import stage as shim
from devicelab.experiment.source import (
    UNKNOWN,
    Source,
    fixed_values,
    free_names,
    replace_expressions,
    scope_of,
    source_of,
    submodules,
)

MAX_ITEMS = 100_000
MAX_CHARACTERS = 10_000_000


class Packer:
    def __init__(self, home: str) -> None:
        """`home` is the module whose functions go as source. Those of other modules are imported."""
        self.home = home
        self.pieces: list[Source | str] = []
        self.picklables: list[objects.Picklable] = []  # in the order in which the pieces unpack them
        self.notes: list[str] = []
        self._bound: dict[str, object] = {}
        self._undefined: dict[str, str] = {}  # a name that its user's own module lacks, and that user
        self._unfinished: set[str] = set()  # definitions that wait for those that they depend on
        self._items = 0
        self._pickled_bytes = 0
        self._pickled_containers: set[int] = set()  # by id

    def define(self, thing: Any) -> str:
        """Add a definition after those that it depends on, and return its name."""
        plain: Any = thing if inspect.isclass(thing) else inspect.unwrap(thing)
        is_lambda = plain.__name__ == "<lambda>"
        name: str = f"_lambda_{id(plain)}" if is_lambda else plain.__name__
        if not self._is_new(name, thing):
            return name
        if _is_made_by_namedtuple(plain):
            defaults = self.literal(list(plain._field_defaults.values()), f"`{name}`")
            made = f"namedtuple({name!r}, {plain._fields!r}, defaults={defaults})"
            self.pieces.append(f"{name} = {_imported('collections')}.{made}")
            return name
        self._unfinished.add(name)
        source, scope = source_of(plain), scope_of(plain)
        text = self._with_fixed_values(source.text, plain, scope)
        for needed in sorted(free_names(text) - {name}):
            if needed in scope:
                self._bind(needed, scope[needed])
            else:
                self._undefined[needed] = plain.__name__
        self.pieces += [f"import {module}" for module in submodules(text, scope)]
        self.pieces.append(replace(source, text=f"{name} = {text}" if is_lambda else text))
        self._unfinished.remove(name)
        return name

    def refuse_borrowed_names(self) -> None:
        """All go into one script, where a function would find a name that only another's module has."""
        for name, user in self._undefined.items():
            if name in self._bound and hasattr(builtins, name):
                raise LabError(f"The experiment uses two different things called `{name}`. Rename your own.")
            if name in self._bound:
                raise LabError(f"`{user}` uses `{name}`, which is not defined. Import it or define it first.")

    def _with_fixed_values(self, text: str, thing: Any, scope: dict[str, Any]) -> str:
        """A default or a class attribute keeps the value that it got, even if the variable in it has changed since."""
        replacements = {}
        for expression, value in fixed_values(ast.parse(text).body[0], thing):
            used = {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}
            if used and value is not UNKNOWN and (name := self._try_to_store(value)):
                replacements[expression] = name
            elif any(_is_data(scope[variable]) for variable in used & scope.keys()):
                self.notes.append(
                    f"`{ast.unparse(expression)}` in `{thing.__name__}` was evaluated again, "
                    "with the values that its variables have now."
                )
        return replace_expressions(text, replacements)

    def _try_to_store(self, value: object) -> str | None:
        """The name of a new variable that holds the value, or None if the value can't travel."""
        before = {field: copy.copy(state) for field, state in vars(self).items()}
        try:
            text = self.literal(value, "it")
        except LabError:
            vars(self).update(before)
            return None
        name = f"_fixed_{len(self.pieces)}"
        self.pieces.append(f"{name} = {text}")
        return name

    def _is_new(self, name: str, value: object) -> bool:
        if name not in self._bound:
            self._bound[name] = value
            return True
        if self._bound[name] is not value:
            raise LabError(f"The experiment uses two different things called `{name}`. Rename one of them.")
        return False

    def _bind(self, name: str, value: object) -> None:
        if self._is_own(value) and getattr(value, "__name__", None) == name:
            self.define(value)
        elif self._is_new(name, value):
            text = self.literal(value, f"`{name}`")
            self.pieces.append(f"{name} = {text}")

    def _is_own(self, value: Any) -> bool:
        """Whether it is a function or class that another process could not import."""
        if inspect.ismethod(value):  # it goes with its object
            return False
        if not (inspect.isclass(value) or (callable(value) and inspect.isfunction(inspect.unwrap(value)))):
            return False
        is_local = "<" in value.__qualname__
        return is_local or value.__module__ in (self.home, "__main__") or value.__module__ not in sys.modules

    def literal(self, value: Any, label: str) -> str:
        """An expression that rebuilds `value`. `label` is what an error calls it."""
        self._items += 1
        kind = type(value)
        if self._items > MAX_ITEMS or (kind in (str, bytes) and len(value) > MAX_CHARACTERS):
            raise LabError(f"{label} is too large to send. Build it, or load it from a file, inside the function.")
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or value is ... or kind in (bool, int, float, complex, str, bytes, range):
            return repr(value)
        if kind.__module__ == "numpy" and getattr(value, "shape", None) == ():
            return self.literal(value.item(), label)
        if isinstance(value, PurePath):
            return f"__import__('pathlib').Path({str(value)!r})"
        if id(value) in self._pickled_containers:  # it has gone already, inside an object
            return self._object(value, label)
        if kind in (list, tuple, set, frozenset, dict):
            return self._container(value, label)
        if kind is partial:
            arguments, keywords = self.literal([value.func, *value.args], label), self.literal(value.keywords, label)
            return f"{_imported('functools')}.partial(*{arguments}, **{keywords})"
        if isinstance(value, ModuleType):
            return _imported(value.__name__)
        if value is os.environ:  # the new process has its own
            return f"{_imported('os')}.environ"
        if self._is_own(value):
            return self.define(value)
        if callable(value) and (module := _module_that_offers(value)):
            return f"{_imported(module)}.{value.__name__}"
        return self._object(value, label)

    def _object(self, value: object, label: str) -> str:
        name = f"_object_{id(value)}"
        if name in self._bound:
            return name
        picklable = objects.check_picklable(value, label, self._expression_for_part)
        if early := self._unfinished.intersection(picklable.expressions.values()):
            raise LabError(f"{label} and `{early.pop()}` each need the other first. Build it inside the function.")
        self.picklables.append(picklable)
        self._pickled_containers.update(picklable.containers)
        self._pickled_bytes += picklable.size_bytes
        objects.check_size(self._pickled_bytes, label)
        self._bound[name] = value
        self.pieces.append(f"{name} = {shim.SHIM}.next_object(globals())")
        return name

    def _expression_for_part(self, part: object) -> str | None:
        """For a part of an object that the script makes by itself. None leaves it to pickle."""
        if isinstance(part, ModuleType):
            return _imported(part.__name__)
        if self._is_own(part):
            return self.define(part)
        container = f"_container_{id(part)}"
        return container if container in self._bound else None

    def _container(self, value: Any, label: str) -> str:
        """Each is built once, under a name of its own, so that all who shared it still do."""
        name = f"_container_{id(value)}"
        if name in self._bound:
            return name
        try:
            if isinstance(value, dict):
                items = [f"({self.literal(key, label)}, {self.literal(item, label)})" for key, item in value.items()]
            else:
                items = [self.literal(item, label) for item in value]
        except RecursionError:
            raise LabError(f"{label} contains itself, so it can't be sent. Build it inside the function.") from None
        self._bound[name] = value
        self.pieces.append(f"{name} = __import__('builtins').{type(value).__name__}([{', '.join(items)}])")
        return name


def _is_made_by_namedtuple(thing: Any) -> bool:
    """Such a class has no source. One that is written with `typing.NamedTuple` has, and has annotations."""
    return inspect.isclass(thing) and "_fields" in vars(thing) and not inspect.get_annotations(thing)


def _is_data(value: object) -> bool:
    return not callable(value) and not isinstance(value, ModuleType)


def _imported(module: str) -> str:
    if module in ("devicelab", shim.__name__):
        return shim.SHIM
    return f"__import__('importlib').import_module({module!r})"


def _module_that_offers(value: Any) -> str | None:
    """One that has this under its own name. Some, such as `random.randint`, are methods of a hidden object."""
    name, owner = getattr(value, "__name__", ""), getattr(value, "__self__", value)
    for module in (getattr(value, "__module__", None), type(owner).__module__):
        while module:
            if getattr(sys.modules.get(module), name, None) is value:
                return str(module)
            module = module.rpartition(".")[0]
    return None
