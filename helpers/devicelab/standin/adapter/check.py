"""Check that this PyTorch has all that we reach into, so that a missing name is never taken for the user's error."""

import functools
import importlib.util
import pkgutil
from pathlib import Path
from typing import Any, Literal

from devicelab.base.errors import LabError
from devicelab.base.files import read_table

PRIVATE_NAMES = Path(__file__).with_name("private_names.toml")
RULES = Path(__file__).with_name("rules.toml")


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise LabError("This needs PyTorch, which is not installed. `pip install torch` installs it.")


def import_torch() -> Any:
    require_torch()
    return importlib.import_module("torch")


@functools.cache
def check_pytorch(purpose: Literal["stand_in", "real_card", "steps"]) -> None:
    torch, table = import_torch(), read_table(PRIVATE_NAMES)
    names = table[purpose] + table["events"]
    if purpose == "stand_in":
        if torch.distributed.is_available():
            names += table["distributed"]
        names += [f"torch.ops.aten.{op}" for op in sorted(ops_with_rules())]
        names += [f"torch.{name}" for name in read_table(RULES)["functions"]["factories"]]
        names += [f"torch._C._functions.{node}" for node in read_table(RULES)["fills_zeros_in_place"]]
    missing = [name for name in names if not _exists(name)]
    if missing:
        oldest, newest = table["tested"]
        raise LabError(
            f"This PyTorch is {'older' if torch.__version__ < oldest else 'newer'} than devicelab knows: "
            f"{torch.__version__} has no {missing[0]}. Update devicelab, or install PyTorch {oldest} to {newest}."
        )


def ops_with_rules() -> set[str]:
    rules = read_table(RULES)
    lists = (
        *rules["ops"].values(),
        *rules["autocast"].values(),
        rules["waits"],
        rules["fills_zeros_in_place"].values(),
    )
    return {op for ops in lists for op in ops}


def _exists(name: str) -> bool:
    """A colon follows the module, if `import torch` doesn't load that."""
    try:
        pkgutil.resolve_name(name if ":" in name else name.replace(".", ":", 1))
    except (AttributeError, ImportError):
        return False
    return True
