"""The docstrings of the public names are the reference. They must be whole, and their examples must run."""

import dataclasses
import doctest
import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

import devicelab as lab
from devicelab.teaching.book.pages import public_names, results

PUBLIC = public_names()
FUNCTIONS = {name: thing for name, thing in PUBLIC.items() if inspect.isfunction(thing)}


def members_of(result):
    members = {name: getattr(member, "fget", member) for name, member in vars(result).items()}
    return {name: member for name, member in members.items() if inspect.isfunction(member) and name[0] != "_"}


def described(thing):
    """The names that have an entry under `Args:` or `Attributes:`, or stand in backticks in a short docstring."""
    text = inspect.cleandoc(thing.__doc__)
    entries = re.findall(r"^    \**([\w, ]+): ", text, re.MULTILINE)
    return set(", ".join(entries).split(", ") if entries else re.findall(r"`(\w+)`", text))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_describes_each_argument(name):
    assert described(FUNCTIONS[name]) >= set(inspect.signature(FUNCTIONS[name]).parameters)


@pytest.mark.parametrize("result", results(), ids=lambda result: result.__name__)
def test_a_result_describes_each_field_and_method(result):
    if dataclasses.is_dataclass(result):
        fields = {field.name for field in dataclasses.fields(result)}
    else:
        fields = set(inspect.get_annotations(result))
    assert described(result) >= {name for name in fields if name[0] != "_"}
    assert [name for name in members_of(result) if not inspect.getdoc(getattr(result, name))] == []


WITH_EXAMPLES = {name: thing for name, thing in PUBLIC.items() if ">>>" in thing.__doc__}
WITH_EXAMPLES |= {result.__name__: result for result in results() if ">>>" in result.__doc__}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_an_example_runs(name, tmp_path, monkeypatch):
    if name == "fit" and sys.platform == "win32":
        pytest.skip("Windows has no sandbox")
    monkeypatch.chdir(tmp_path)
    names = {"lab": lab, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(WITH_EXAMPLES[name].__doc__, names, name, None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_importing_devicelab_loads_none_of_its_parts_and_no_library():
    loaded = run_python("import sys; before = set(sys.modules); import devicelab; print(*set(sys.modules) - before)")
    assert {name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names} == {
        "devicelab",
        "lazy_loader",
    }


def test_no_public_name_loads_a_framework_or_what_draws():
    loaded = run_python("import sys; from devicelab import *; print(*sys.modules)")
    assert {"torch", "tensorflow", "matplotlib", "ipywidgets", "rich"} & set(loaded) == set()


def test_no_public_name_is_also_a_parts():
    assert {module.name for module in pkgutil.iter_modules(lab.__path__)} & set(lab.__all__) <= {"plot"}
