"""`torch.load` on the stand-in: each tensor goes back to the device that it was saved from, or that is asked for.

The stand-in saves CPU tensors, so that its checkpoints open anywhere, and gives them an attribute to know them by.
"""

import functools
import os
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch

from devicelab.standin.adapter.rules import is_cuda
from devicelab.standin.adapter.tensor import SAVED_FROM_GPU, Queued, upload
from devicelab.standin.device import DEVICE


@dataclass
class _Loading:
    map_location: Any
    for_gpu: dict[int, Any] = field(default_factory=dict)  # storages by their ids, held so that the ids stay theirs

    def goes_to_gpu(self, saved_from: str) -> bool:
        """A function as `map_location` is nearly always one that keeps everything on the CPU."""
        if callable(self.map_location):
            return False
        if isinstance(self.map_location, dict):
            return is_cuda(self.map_location.get(saved_from, saved_from))
        return is_cuda(self.map_location or saved_from)

    def place(self, storage: Any, saved_from: str) -> Any:
        if self.goes_to_gpu(saved_from):
            self.for_gpu[storage._cdata] = storage
        return storage


_loading: ContextVar[_Loading | None] = ContextVar("loading", default=None)


def replacements() -> list[tuple[Any, dict[str, Any]]]:
    """Each owner, with the attributes to give it."""
    rebuilding = {
        "_rebuild_tensor": _rebuild_tensor(torch._utils._rebuild_tensor),
        "_set_obj_state": _set_state(torch._utils._set_obj_state),
    }
    return [(torch, {"load": _load(torch.load), "save": _save(torch.save)}), (torch._utils, rebuilding)]


def _load(original: Any) -> Any:
    @functools.wraps(original)
    def load(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        loading = _Loading(map_location)
        is_meta = isinstance(map_location, str | torch.device) and torch.device(map_location).type == "meta"
        token = _loading.set(loading)
        try:
            return original(f, map_location if is_meta else loading.place, *args, **kwargs)
        finally:
            _loading.reset(token)

    return load


def _save(original: Any) -> Any:
    @functools.wraps(original)
    def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        if DEVICE.shapes_only and not DEVICE.is_sandboxed:
            with open(os.devnull, "wb") as nowhere:  # so that made-up values are refused before `f` is emptied
                original(obj, nowhere, *args, **kwargs)
        original(obj, f, *args, **kwargs)

    return save


def _rebuild_tensor(original: Any) -> Any:
    def rebuild(storage: Any, *layout: Any) -> Any:
        tensor, loading = original(storage, *layout), _loading.get()
        return upload(tensor) if loading and storage._untyped_storage._cdata in loading.for_gpu else tensor

    return rebuild


def _set_state(original: Any) -> Any:
    def set_state(tensor: Any, state: Any) -> Any:
        if isinstance(state, dict) and SAVED_FROM_GPU in state:
            state = {name: value for name, value in state.items() if name != SAVED_FROM_GPU}
            loading = _loading.get() or _Loading(None)  # plain pickle has no map_location
            if loading.goes_to_gpu("cuda:0") and not isinstance(tensor, Queued):
                tensor.data = upload(tensor.detach())
        return original(tensor, state)

    return set_state
