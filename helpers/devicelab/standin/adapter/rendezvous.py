"""Start a process group in a sandbox that has no network of its own."""

import importlib
from pathlib import Path
from typing import Any

import torch.distributed as dist

from devicelab.standin.wrap import wrap


def meet_in_a_file(folder: Path) -> None:
    """Or `init_process_group` would try its TCP server for ten minutes."""

    def create_store(_: Any, host: str, port: int, *args: Any, **kwargs: Any) -> Any:
        return dist.FileStore(str(folder / f"store-{port}"))  # type: ignore[attr-defined]

    if dist.is_available():
        wrap(importlib.import_module("torch.distributed.rendezvous"), "_create_c10d_store", create_store)
