"""With `shapes_only`: which tensors still have values, and what is made up for the rest.

Token ids, masks, lengths and flags steer a program, and they are small. So a small tensor keeps its values for as long
as it is computed from others that have theirs.
"""

import torch

from devicelab.standin.adapter.ops import allocate_like
from devicelab.standin.adapter.rules import OPS

MAX_ELEMENTS = 2**14  # a few thousand of these may be alive at once
MAX_TRUE_INTEGERS = 2**22  # a batch of token ids, or an attention mask of 2,048 by 2,048


def keeps_values(tensor: torch.Tensor, made_up: bool) -> bool:
    is_true_integers = not (made_up or tensor.is_floating_point() or tensor.is_complex())
    return tensor.numel() <= (MAX_TRUE_INTEGERS if is_true_integers else MAX_ELEMENTS)


def made_up_number(dtype: torch.dtype, op: str = "") -> float:
    """One that upsets few programs: a finite loss, a valid index, no NaN anywhere, and checks that all pass."""
    if dtype.is_floating_point or dtype.is_complex:
        return 0.5
    return 1 if op in OPS["made_up_as_one"] else 0


def made_up_like(tensor: torch.Tensor, op: str = "") -> torch.Tensor:
    """A CPU tensor of that shape and type."""
    return allocate_like(tensor).fill_(made_up_number(tensor.dtype, op))


def one_number_as(tensor: torch.Tensor) -> torch.Tensor:
    """The same, to be read only: all its elements share one number's storage."""
    return torch.full((), made_up_number(tensor.dtype), dtype=tensor.dtype, device="cpu").expand(tensor.shape)
