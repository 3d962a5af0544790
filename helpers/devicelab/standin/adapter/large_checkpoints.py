"""Let a script load and save the checkpoints of a model that is too large for this machine."""

import importlib
import importlib.util
import json
import os
import struct
import time
import zipfile
from typing import Any

import torch

from devicelab.sandbox.working_copy import MAX_FILE_BYTES
from devicelab.standin.adapter.hollow import Hollow, check_may_save_made_up
from devicelab.standin.adapter.tensor import Queued
from devicelab.standin.wrap import wrap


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
