"""The old way to name a device and a type together: `torch.cuda.FloatTensor`, and `x.type()`."""

from typing import Any

import torch

from devicelab.standin.adapter.rules import CUDA
from devicelab.standin.adapter.tensor import BASE, Queued, adopt, upload

NAMES = [
    f"{kind}Tensor" for kind in ["Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"]
]


class _CudaTensorType(type):
    """The type of `torch.cuda.FloatTensor` and its kin."""

    dtype: torch.dtype
    is_cuda = True

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        made = getattr(torch, cls.__name__)(*args)
        is_shape = all(isinstance(each, int | torch.Size) for each in args)
        return adopt(made) if is_shape else upload(made)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Queued) and instance.dtype == cls.dtype


TENSOR_TYPES = {
    name: _CudaTensorType(name, (), {"dtype": getattr(torch, name).dtype, "__module__": "torch.cuda"}) for name in NAMES
}


def _device_and_dtype(tensor_type: Any) -> tuple[Any, torch.dtype]:
    """Of a class, or of its name as text."""
    name = tensor_type if isinstance(tensor_type, str) else f"{tensor_type.__module__}.{tensor_type.__name__}"
    dtype = getattr(getattr(torch, name.rpartition(".")[2]), "dtype", None)
    return CUDA if ".cuda." in name else "cpu", dtype if isinstance(dtype, torch.dtype) else torch.get_default_dtype()


def type_of(self: Any, dtype: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    if dtype is None and isinstance(self, Queued):
        return BASE.type(torch.empty(0, dtype=self.dtype, device="cpu")).replace("torch.", "torch.cuda.")
    if dtype is None or isinstance(dtype, torch.dtype) or "sparse" in str(dtype):
        return BASE.type(self, dtype, non_blocking, **kwargs)
    return self.to(*_device_and_dtype(dtype), non_blocking, **kwargs)


def set_default_tensor_type(tensor_type: Any) -> None:
    device, dtype = _device_and_dtype(tensor_type)
    torch.set_default_device(device if device == CUDA else None)
    torch.set_default_dtype(dtype)
