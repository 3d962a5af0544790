"""PyTorch's questions about GPU memory, answered from the stand-in's count."""

from typing import Any

import torch

from devicelab.standin.adapter import emit
from devicelab.standin.consumers.memory import Memory, in_units
from devicelab.standin.device import DEVICE
from devicelab.standin.events import EVENTS, EmptyCache


def _read() -> Memory:
    emit.remark("memory-read")
    EVENTS.flush()
    return DEVICE.memory


def memory_stats(device: Any = None) -> dict[str, int]:
    memory = _read()
    allocator = memory.allocator
    return {
        "allocated_bytes.all.current": allocator.allocated,
        "allocated_bytes.all.peak": memory.peak_allocated,
        "active_bytes.all.current": allocator.allocated,
        "active_bytes.all.peak": memory.peak_allocated,
        "reserved_bytes.all.current": allocator.reserved,
        "reserved_bytes.all.peak": memory.peak_reserved,
        "num_alloc_retries": allocator.retries,
        "num_ooms": memory.ooms,
    }


def _statistic(key: str) -> Any:
    return lambda device=None: memory_stats()[key]


def mem_get_info(device: Any = None) -> tuple[int, int]:
    memory = _read()
    return memory.free, memory.total


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    stats = memory_stats()
    lines = ["Memory of the stand-in GPU (modelled, not measured)"]
    for kind in ("allocated", "reserved"):
        now, peak = stats[f"{kind}_bytes.all.current"], stats[f"{kind}_bytes.all.peak"]
        lines.append(f"{kind.capitalize()} memory: {in_units(now)} now, {in_units(peak)} at the peak")
    return "\n".join(lines)


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    memory = DEVICE.memory
    if DEVICE.card.memory_gib:  # a share of an unknown size is no limit
        memory.allocator.limit = min(fraction * memory.total, memory.room)


def reset_peak_memory_stats(device: Any = None) -> None:
    EVENTS.flush()
    DEVICE.memory.reset_peaks()


def replacements() -> list[tuple[Any, dict[str, Any]]]:
    """Each owner, with the attributes to give it."""
    shared = {
        "memory_stats": memory_stats,
        "memory_allocated": _statistic("allocated_bytes.all.current"),
        "max_memory_allocated": _statistic("allocated_bytes.all.peak"),
        "memory_reserved": _statistic("reserved_bytes.all.current"),
        "max_memory_reserved": _statistic("reserved_bytes.all.peak"),
        "reset_peak_memory_stats": reset_peak_memory_stats,
        "reset_accumulated_memory_stats": lambda device=None: None,
        "empty_cache": lambda: EVENTS.emit(EmptyCache()),
    }
    cuda = shared | {
        "memory_cached": shared["memory_reserved"],
        "max_memory_cached": shared["max_memory_reserved"],
        "reset_max_memory_allocated": reset_peak_memory_stats,
        "reset_max_memory_cached": reset_peak_memory_stats,
        "mem_get_info": mem_get_info,
        "memory_summary": memory_summary,
        "set_per_process_memory_fraction": set_per_process_memory_fraction,
    }
    return [
        (torch.cuda, cuda),
        (torch.cuda.memory, cuda),
        (torch.accelerator, shared | {"get_memory_info": mem_get_info}),
    ]
