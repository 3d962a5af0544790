"""Take a log as it was pasted or saved, and undo what the terminal, the container and the chat window did to it."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from devicelab.base.files import read_table

CHUNK, OVERLAP = 2**17, 2**12  # in characters. No message is longer than half the overlap
TERMINAL_WIDTHS = (72, 79, 80, 100, 120, 132)
PLAUSIBLE_WIDTHS = range(40, 251)
COLOURS = re.compile(r"\x1b(?:\[[0-9;?]{0,24}[A-Za-z]|\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\))")
COLOURS_WITHOUT_ESCAPE = re.compile(r"\[\d{1,2}(?:;\d{1,3}){0,8}m")
ENTITY = re.compile(r"&(?:#x?\w{1,6}|[a-z]{2,4});")
ANY_PREFIX = "|".join(read_table(Path(__file__).with_name("prefixes.toml")).values())
PREFIX = re.compile(rf"\n(?:[ \t]{{0,12}}(?:{ANY_PREFIX}) ?){{1,6}}")


def passages(text: str) -> Iterator[str]:
    """Cleaned pieces that overlap, so that any message is whole in one of them."""
    start = 0
    while True:
        end = _line_start(text, start + CHUNK, reach=OVERLAP)
        yield clean(text[start:end])
        if end >= len(text):
            return
        start = _line_start(text, end - OVERLAP, reach=OVERLAP // 2)


def _line_start(text: str, at: int, reach: int) -> int:
    """Where the next line starts, or `at` itself if none does within reach."""
    newline = text.find("\n", at, at + reach)
    return at if newline < 0 else newline + 1


def clean(text: str, unwrap: bool = True) -> str:
    """`unwrap` joins the lines that a terminal seems to have broken, which is a guess."""
    if not text.isascii():  # half of an emoji can't be printed
        text = text.encode(errors="replace").decode().replace("\xa0", " ")
    text = COLOURS_WITHOUT_ESCAPE.sub("", COLOURS.sub("", text))
    if "\r" in text:
        text = re.sub(r"\r+\n?", "\n", text)
    if "&#" in text or "&quot;" in text or "&gt;" in text:
        text = ENTITY.sub(lambda entity: html.unescape(entity[0]), text).replace("\r", "")
    lengths = list(map(len, text.split("\n")))  # as the terminal showed them, with their prefixes
    text = PREFIX.sub("\n", f"\n{text}")[1:]
    if not unwrap or not _is_wrapped(text, lengths):
        return text
    # One short of the width, the terminal or the clipboard has dropped a space from the end.
    ends = {max(lengths): "", max(lengths) - 1: " "}
    return "".join(line + ends.get(length, "\n") for line, length in zip(text.split("\n"), lengths, strict=True))


def _is_wrapped(text: str, lengths: list[int]) -> bool:
    """A terminal breaks lines in mid-word at its edge, so that the longest are all exactly as long."""
    width = max(lengths)
    if width in TERMINAL_WIDTHS:
        return True
    if width not in PLAUSIBLE_WIDTHS:
        return False
    # A repeated message and the rows of a table are of one length too, but they end alike.
    endings = {line[-3:] for line, length in zip(text.split("\n"), lengths, strict=True) if length == width}
    return len(endings) > 1
