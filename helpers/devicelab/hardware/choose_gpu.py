"""Choose a card by what it is, and not by a number that may mean another card tomorrow."""

import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from devicelab.base.errors import LabError
from devicelab.display.view import Block, Code, Note, View, Viewable
from devicelab.hardware.card import Card
from devicelab.hardware.gpus import VARIABLES, Assumed, Numbering, gpus
from devicelab.hardware.visibility import by_uuid


@dataclass(frozen=True)
class Choice(Viewable):
    """The card that was chosen.

    Attributes:
        name, physical_index: Its full name, and its place in nvidia-smi's list or in DirectML's.
        env, applied: The variables that make it device 0, and whether they have been set in this process.
    """

    name: str
    physical_index: int
    env: dict[str, str]
    applied: bool

    @property
    def line(self) -> str:
        """Python that does the same without devicelab."""
        return "\n".join(f'os.environ["{name}"] = "{value}"' for name, value in self.env.items())

    def view(self) -> View:
        verb = "is now" if self.applied else "would be"
        blocks: list[Block] = ["The same without devicelab, before you import a framework:", Code(self.line)]
        if not self.applied:
            blocks.append(Note("Worked out for a described machine or setting. Nothing was changed."))
        return View(f"{self.name} {verb} device 0 (physical index {self.physical_index})", blocks, "good")


def choose_gpu(
    which: str, *, backend: str = "cuda", assume: Assumed = None, env: Mapping[str, str] | None = None
) -> Choice:
    """Make one card device 0, and hide the rest. Call it before a framework touches the GPU.

    It picks only among the cards that are visible already, so it stays inside what a scheduler has granted.

    Args:
        which: Part of the card's name, or "discrete", or "most free" for the one with the most free memory.
        backend, assume, env: As for `gpus`. With `assume` or `env`, it only answers and changes nothing.

    Raises:
        LabError: If no card fits, if several do, or if a framework has listed the GPUs already.

    >>> lab.choose_gpu("1650", assume=["RTX 4090", "GTX 1650"], env={}).env
    {'CUDA_VISIBLE_DEVICES': '1'}
    """
    applies = assume is None and env is None
    if applies and (framework := _already_started(backend)):
        raise LabError(f"Too late: {framework} has already listed the GPUs. Restart, and choose before anything else.")
    numbering, variable = gpus(assume, backend=backend, env=env), VARIABLES[backend]
    granted = (os.environ if env is None else env).get(variable, "")
    if not numbering.devices:
        raise LabError(f"There is no GPU for {backend} to choose from: {_why_none(numbering)}")
    if granted and not numbering.order_known and numbering.dropped:
        raise LabError(
            f"{variable}={granted} counts in an order that can't be known for these unlike cards, so a choice might "
            "leave what you were granted. Set CUDA_DEVICE_ORDER=PCI_BUS_ID if that is how the numbers were meant."
        )
    visible = {device.physical_index: numbering.cards[device.physical_index] for device in numbering.devices}
    index = _most_free(visible) if which == "most free" else _only_match(which, visible)
    card = visible[index]
    slices = [entry for entry in granted.split(",") if entry.startswith("MIG-") and by_uuid(entry, [card]) is not None]
    if slices:
        setting = {variable: slices[0]}  # the card's own UUID would reach beyond the slice
    elif backend == "cuda" and card.uuid:
        setting = {variable: card.uuid}
    elif backend == "cuda" and assume is None:
        setting = {variable: str(index), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    else:
        setting = {variable: str(index)}
    if applies:
        os.environ.update(setting)
    return Choice(card.name, index, setting, applies)


def _why_none(numbering: Numbering) -> str:
    if numbering.dropped:
        return numbering.dropped[0].reason
    return numbering.findings[0].summary if numbering.findings else "none was found"


def _most_free(cards: dict[int, Card]) -> int:
    free_mib = {}
    for index, card in cards.items():
        if card.memory_total_mib is not None and card.memory_used_mib is not None:
            free_mib[index] = card.memory_total_mib - card.memory_used_mib
        elif len(cards) > 1:
            raise LabError(f"The driver does not tell how much memory is in use on the {card.name}. Choose by name.")
    return max(cards, key=lambda index: free_mib.get(index, 0))


def _only_match(which: str, cards: dict[int, Card]) -> int:
    if which == "discrete":
        matches = [index for index, card in cards.items() if card.discrete]
    else:
        wanted = _spaced_words(which)
        matches = [index for index, card in cards.items() if wanted and wanted in _spaced_words(card.name)]
        # "RTX 3060" means that card, even beside an RTX 3060 Ti.
        matches = [index for index in matches if _spaced_words(cards[index].name).endswith(wanted)] or matches
    listed = ", ".join(card.name for card in cards.values())
    if not matches:
        raise LabError(f"{which!r} fits none of the visible cards: {listed}.")
    if len(matches) > 1:
        advice = 'Give more of its name, or ask for "most free".'
        raise LabError(f"{which!r} fits {len(matches)} of the visible cards: {listed}. {advice}")
    return matches[0]


def _spaced_words(name: str) -> str:
    """Whole words and numbers, so that "rtx4090" fits "RTX 4090", and "A10" does not fit "A100"."""
    words = re.findall(r"[a-z]+|[0-9]+", re.sub(r"\((r|tm)\)", " ", name.lower()))
    return f" {' '.join(words)} " if words else ""


def _already_started(backend: str) -> str | None:
    context = sys.modules.get("tensorflow.python.eager.context")
    if context and (backend == "directml" or getattr(context._context, "_physical_devices", None) is not None):
        return "TensorFlow"
    if backend == "cuda":
        # Even torch.cuda.is_available() starts the driver. Asking it for a count fails until somebody has.
        with contextlib.suppress(OSError):
            driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
            if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
                return "CUDA"
    return None
