"""CUDA's autocast, whose lists of ops differ from the CPU's. They are in rules.toml.

The stand-in's tensors carry CUDA's autocast key, so `torch.autocast("cuda")` sends their ops to the kernels below.
PyTorch's own would cast nothing, since to C++ these tensors are on the CPU.
"""

from typing import Any

import torch

from devicelab.standin.adapter import rules
from devicelab.standin.adapter.arguments import map_tensors, tensors_in
from devicelab.standin.adapter.tensor import Queued

CAST_WEIGHTS: dict[Any, Any] = {}  # autocast's cache


def kernels() -> dict[str, Any]:
    """Each op's name, with the kernel to give it. An op that this PyTorch does not cast is left out."""
    cast_by_pytorch = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    found = {}
    for full_name in cast_by_pytorch:
        namespace, _, name = full_name.partition("::")
        packet, _, overload = name.partition(".")
        for policy, names in rules.AUTOCAST.items():
            if namespace == "aten" and packet in names:
                found[name] = _kernel(getattr(getattr(torch.ops.aten, packet), overload or "default"), policy)
    return found


def replacements() -> list[tuple[Any, dict[str, Any]]]:
    clear = torch.clear_autocast_cache

    def clear_both() -> None:
        clear()
        CAST_WEIGHTS.clear()

    return [(torch, {"clear_autocast_cache": clear_both})]


def _kernel(op: Any, policy: str) -> Any:
    argument_names = [argument.name for argument in op._schema.arguments]

    def cast_and_call(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(rules.AUTOCAST_KEY), torch._C.DisableTorchFunction():
            if policy == "float32_result":
                named = dict(zip(argument_names, args, strict=False)) | kwargs
                if _is_eligible(args[0]) and named.get("dtype") is None:
                    return op(**(named | {"dtype": torch.float32}))
                return op(*args, **kwargs)
            dtype = _dtype_for(policy, tensors_in((args, kwargs)))
            args, kwargs = map_tensors(lambda tensor: _cast(tensor, dtype), (args, kwargs))
            return op(*args, **kwargs)

    return cast_and_call


def _is_eligible(tensor: Any) -> bool:
    return isinstance(tensor, Queued) and tensor.is_floating_point() and tensor.dtype != torch.float64


def _dtype_for(policy: str, tensors: list[Any]) -> torch.dtype:
    if policy == "float32":
        return torch.float32
    if policy == "widest" and any(_is_eligible(tensor) and tensor.dtype == torch.float32 for tensor in tensors):
        return torch.float32
    return torch.get_autocast_dtype("cuda")


def _cast(tensor: Any, dtype: torch.dtype) -> Any:
    """A weight is cast once, and that copy is kept until the outermost `autocast` block ends."""
    if not _is_eligible(tensor) or tensor.dtype == dtype:
        return tensor
    is_weight = tensor.dtype == torch.float32 and tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
    if not (is_weight and torch.is_autocast_cache_enabled()):
        return tensor.to(dtype)
    key = (id(tensor), dtype, torch.is_grad_enabled())
    if key not in CAST_WEIGHTS:
        copy = tensor.to(dtype)
        copy.allocation.label("other")
        CAST_WEIGHTS[key] = (copy, tensor)  # the weight is held, so that nothing else can get its id
    return CAST_WEIGHTS[key][0]
