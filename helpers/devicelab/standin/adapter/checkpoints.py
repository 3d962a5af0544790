"""Save and load on the stand-in: each tensor goes back to the device that it was saved from, or that is asked for.

The stand-in saves CPU tensors, so that its checkpoints open anywhere, and gives them an attribute to know them by.
"""

import importlib
import importlib.util
import json
import os
import struct
import time
import zipfile
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch

from devicelab.sandbox.working_copy import MAX_FILE_BYTES
from devicelab.standin.adapter.hollow import Hollow, check_may_save_made_up
from devicelab.standin.adapter.rules import is_cuda
from devicelab.standin.adapter.tensor import SAVED_FROM_GPU, Queued, upload
from devicelab.standin.device import DEVICE
from devicelab.standin.wrap import wrap, wrapped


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
        "_rebuild_tensor": wrapped(torch._utils._rebuild_tensor, _rebuild_tensor),
        "_set_obj_state": wrapped(torch._utils._set_obj_state, _set_state),
    }
    return [
        (torch, {"load": wrapped(torch.load, _load), "save": wrapped(torch.save, _save)}),
        (torch._utils, rebuilding),
    ]


def _load(original: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    loading = _Loading(map_location)
    is_meta = isinstance(map_location, str | torch.device) and torch.device(map_location).type == "meta"
    token = _loading.set(loading)
    try:
        return original(f, map_location if is_meta else loading.place, *args, **kwargs)
    finally:
        _loading.reset(token)


def _save(original: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    if DEVICE.shapes_only and not DEVICE.is_sandboxed:
        with open(os.devnull, "wb") as nowhere:  # so that made-up values are refused before `f` is emptied
            original(obj, nowhere, *args, **kwargs)
    original(obj, f, *args, **kwargs)


def _rebuild_tensor(original: Any, storage: Any, *layout: Any) -> Any:
    tensor, loading = original(storage, *layout), _loading.get()
    return upload(tensor) if loading and storage._untyped_storage._cdata in loading.for_gpu else tensor


def _set_state(original: Any, tensor: Any, state: Any) -> Any:
    if isinstance(state, dict) and SAVED_FROM_GPU in state:
        state = {name: value for name, value in state.items() if name != SAVED_FROM_GPU}
        loading = _loading.get() or _Loading(None)  # plain pickle has no map_location
        if loading.goes_to_gpu("cuda:0") and not isinstance(tensor, Queued):
            tensor.data = upload(tensor.detach())
    return original(tensor, state)


def map_large_checkpoints() -> None:
    """To write over a mapped file is a crash. So only one that the sandbox keeps from being written over is mapped."""
    started = time.time()

    def load(original: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(f, str | os.PathLike) and zipfile.is_zipfile(f):
            status = os.stat(f)
            if status.st_size > MAX_FILE_BYTES and status.st_ctime < started:
                kwargs["mmap"] = True
        return original(f, *args, **kwargs)

    wrap(torch, "load", load)


def save_safetensors_without_values() -> None:
    """That library would read them from their addresses."""

    def save_file(original: Any, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(tensor, Hollow | Queued) for tensor in tensors.values()):
            return original(tensors, filename, *args, **kwargs)
        check_may_save_made_up()
        return _save_shapes(tensors, filename, *args, **kwargs)

    if importlib.util.find_spec("safetensors"):
        wrap(importlib.import_module("safetensors.torch"), "save_file", save_file)


def _save_shapes(tensors: dict[str, Any], path: Any, metadata: dict[str, str] | None = None) -> None:
    """The format is the header's length, the header, and the values. Those are left as a hole, which reads as zeros."""
    type_names = {dtype: name for name, dtype in importlib.import_module("safetensors.torch")._TYPES.items()}
    header: dict[str, Any] = {"__metadata__": metadata or {}}
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):  # so that each is aligned
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": type_names[tensor.dtype], "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
