"""Get the text out of what `explain` was given, or say what it is. Unread input must not pass for a clean log."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from devicelab.base.errors import LabError
from devicelab.base.files import check_size, decode, read_bytes, read_stream

MAX_LOG_MIB = 256
MAX_LAYERS = 4  # a gzipped log in a gzipped tar is three
MAX_NAME_CHARACTERS = 4096  # Linux's limit on a path
NAMES_SHOWN = 5
SAMPLE_CHARACTERS = 2**16
# Compressed data and arrays of numbers are 4 to 10% control codes, and about half bytes that are not UTF-8. A log
# may have some of the first, from a terminal, or much of the second, in another encoding, but not both.
MAX_CONTROL_SHARE, MAX_UNREADABLE_SHARE, STRAY_CONTROLS = 0.01, 0.1, 2

CONTROL = re.compile(r"[\x01-\x06\x10-\x1a\x1c-\x1f]")
FILE_NAME = re.compile(r"(?:[A-Za-z]:)?[^\s:]+\.(?:log|txt|out|err|csv|xml|json|ipynb|gz|zip)|(?:~|\.{0,2})/[^\s:]+")
# Each format by its first bytes, as its specification gives them.
COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(?:1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
ZIP, TAR = rb"PK(?:\x03\x04|\x05\x06)", rb"(?s).{257}ustar(?:\x0000|  \0)"
NOT_READ = {
    rb"(?s)\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|II\*\0|MM\0\*|BM.{4}\0{4}|.{4}ftyp(?:hei|avif|mif)": (
        "is a picture. Copy the text from the terminal, or save it with `2>&1 | tee job.log`."
    ),
    rb'(?s)\x93NUMPY|\x80[\x02-\x05]|\x89HDF|.{4}\0{4}\{"': "holds saved arrays. Give what the program printed.",
    rb"%PDF-": "is a PDF. Copy the text out of it.",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it first, with `zstd -d`.",
    rb"\x04\x22\x4d\x18": "is compressed with LZ4. Unpack it first, with `lz4 -d`.",
    rb"7z\xbc\xaf|Rar!\x1a": "is a 7z or RAR archive. Unpack it, and give the log.",
}
# zipfile raises RuntimeError for a password or an unknown compression, and ValueError for a damaged name.
UNPACK_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


def read_log(log: str | bytes | Path) -> str:
    if isinstance(log, str) and _is_a_files_name(log):
        log = Path(os.path.expanduser(log.strip()))
    name = str(log) if isinstance(log, Path) else "The input"
    if isinstance(log, Path):
        log = read_bytes(log, MAX_LOG_MIB)
    check_size(len(log), name, MAX_LOG_MIB)
    text = log if isinstance(log, str) else _text_in(log, name)
    if not text or text.isspace():
        raise LabError(f"{name} is empty. Errors go to standard error, so save or pipe a log with `2>&1`.")
    if _is_a_files_name(text):
        raise LabError(f"{name} holds only a file's name. To read that file: devicelab explain {text.strip()}")
    printed = _printed_text(text)
    if not printed or printed.isspace():
        raise LabError(f"{name} has no printed output. If it is a notebook, run it and save it first.")
    return printed


def _printed_text(text: str) -> str:
    """The text itself, or if it is a saved notebook, what its cells printed."""
    if text.startswith('{"log":"'):  # Docker's own file
        return re.sub(r'^\{"log":"|\\n","stream":.*', "", text, flags=re.MULTILINE).replace("\\u001b", "\x1b")
    if not (re.match(r"\s*\{", text) and '"cells"' in text):
        return text
    from devicelab.base.saved_notebook import parse  # a plain log need not wait for its imports

    try:
        notebook = parse(text.encode(errors="replace"))
    except LabError:  # cut off, but its outputs can still be read
        return text.replace("\\n", "\n").replace("\\u001b", "\x1b")
    return "\n".join(output.printed() for output in notebook.outputs())


def _is_a_files_name(text: str) -> bool:
    if len(text) > MAX_NAME_CHARACTERS:
        return False
    return bool(FILE_NAME.fullmatch(text.strip())) or os.path.exists(os.path.expanduser(text.strip()))


def _text_in(data: bytes, name: str) -> str:
    data = _unpacked(data, name)
    for start, what_it_is in NOT_READ.items():
        if re.match(start, data):
            raise LabError(f"{name} {what_it_is}")
    text = decode(data)
    sample = text[:: len(text) // SAMPLE_CHARACTERS + 1]
    controls = len(CONTROL.findall(sample))
    unreadable = controls + sample.count("\N{REPLACEMENT CHARACTER}")
    if controls > STRAY_CONTROLS + MAX_CONTROL_SHARE * len(sample) and unreadable > MAX_UNREADABLE_SHARE * len(sample):
        raise LabError(f"{name} is binary data, not text. Give what the program printed.")
    return text


def _unpacked(data: bytes, name: str) -> bytes:
    try:
        for _ in range(MAX_LAYERS + 1):
            inner = _open_packed(data, name)
            if inner is None:
                return data
            with inner:
                data = read_stream(inner, f"{name}, unpacked,", MAX_LOG_MIB)
    except UNPACK_ERRORS as error:
        raise LabError(f"{name} is compressed or an archive, and can't be unpacked: {error}") from None
    raise LabError(f"{name} is packed over {MAX_LAYERS} times. Unpack it, and give the log.")


def _open_packed(data: bytes, name: str) -> IO[bytes] | None:
    """What lies one layer down, or None if `data` is not packed."""
    stream = io.BytesIO(data)
    if re.match(TAR, data):
        tar = tarfile.TarFile(fileobj=stream)
        return tar.extractfile(_only_file([member.name for member in tar if member.isfile()], name))
    if re.match(ZIP, data):
        archive = zipfile.ZipFile(stream)
        return archive.open(_only_file([info.filename for info in archive.infolist() if not info.is_dir()], name))
    for start, opener in COMPRESSED.items():
        if re.match(start, data):
            return cast(IO[bytes], opener(stream))
    return None


def _only_file(members: Sequence[str], name: str) -> str:
    """Several logs are not joined, since one job's GPU or last line would be taken for another's."""
    files = [member for member in members if not PurePosixPath(member).name.startswith(("._", ".DS_Store"))]  # a Mac's
    if not files:
        raise LabError(f"{name} is an archive with no file in it")
    if len(files) > 1:
        shown = ", ".join(files[:NAMES_SHOWN])
        raise LabError(f"{name} is an archive of {len(files):,} files, with {shown}. Unpack it, and give one log.")
    return files[0]
