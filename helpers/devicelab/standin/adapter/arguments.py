"""Find the tensors among an op's arguments or results."""

from collections.abc import Callable
from typing import Any

import torch


def tensors_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, value)
    return found


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply it to every tensor in an op's arguments or results. It is quicker than PyTorch's tree_map."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([map_tensors(function, item) for item in value])
    if type(value) is dict:
        return {name: map_tensors(function, item) for name, item in value.items()}
    return value
