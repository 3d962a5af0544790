"""Sum py-spy's call stacks by the line of the user's own code that each was under."""

import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath

from devicelab.display.view import Block, Note, Table, View
from devicelab.tools.doctor.scrub import PRIVATE, mask_keys, scrub

MAIN, WORKERS = "main process", "workers"
MAX_LINES = 6  # for each of the two
MIN_SHARE = 0.02
MAX_CODE_CHARACTERS = 100

# A row is "process 7:"python a.py";thread (7): MainThread;main (a.py:3);load (a.py:9) 41", with a count at its end.
ROW = re.compile(r"^(?P<stack>.*) (?P<count>\d+)$", re.MULTILINE)
THREAD = re.compile(r"(?:^|;)(?P<thread>thread \(\w+\)[^;]*)(?P<frames>.*)")
FRAME = re.compile(r";(?P<function>[^;]+?) \((?P<file>[^;]+?)(?::(?P<line>\d{1,9}))?\)(?=;|$)")
LIBRARY = re.compile(
    r"[\\/](site|dist)-packages[\\/]"  # installed
    r"|^<frozen |/lib(64)?/python\d[\d.t]*/|\\Lib\\"  # Python's own
    r"|[\\/]helpers[\\/]devicelab[\\/]"  # ours, in a checkout
)
WORKERS_START = re.compile(r"[\\/](multiprocessing[\\/](process|spawn|forkserver)|popen_loky_\w+)\.py$")
HELPERS = re.compile(r"[\\/](resource_tracker|forkserver)\.py$")  # multiprocessing's own processes, which only wait
WORKERS_FUNCTIONS = ("_bootstrap", "spawn_main", "_serve_one", "<module>")

# A string that the line does not close runs to its end.
STRING_OR_COMMENT = re.compile(r"""(?P<quote>"{3}|'{3}|["'])(?P<text>(?:\\.|.)*?)(?:(?P=quote)|$)|\s*#.*""")
# A password can have any shape, so we list what may stay: "cuda:0", "train.csv", "Loading data", "{loss:.3f}".
PLAIN_TEXT = re.compile(r"(?:[A-Z]?[a-z]{1,12}(?![A-Za-z\d])|[ _./,=%*-]|:\d?|\\[nt]|\{[a-z_]*(?::\.\d[fe%])?\})*")
MAX_PLAIN_CHARACTERS = 32
ABOUT_SECRETS = re.compile(
    r"token(?!iz|s)|secret|pass(?:w|phr|code|\b)|pwd?\b|key(?!s)|cred|auth|log_?in|connect|\bpin\b", re.IGNORECASE
)
LONG_NUMBER = re.compile(r"\b\d{4,}\b")


@dataclass(frozen=True)
class Line:
    """A line in which time was spent, working or waiting.

    Attributes:
        where: "main process" or "workers".
        share: Of that one's time, from 0 to 1, with all that the line called in libraries.
        file, line, function, code: The innermost line of your own code, or a library's if none of yours was running.
            `code` is without its comment, and without any string that may be a secret.
        inside: The library's function that it was most often in, or "" if it was mostly in the line itself.
    """

    where: str
    share: float
    file: str
    line: int
    function: str
    code: str
    inside: str


@dataclass(frozen=True)
class _Frame:
    function: str = field(compare=False)  # a generator expression and the line that it is in are one line
    file: str
    line: int

    @property
    def is_own(self) -> bool:
        return self.line > 0 and not LIBRARY.search(self.file)  # Python's own shims have no line


@dataclass(frozen=True)
class _Stack:
    where: str
    thread: str  # with its process, since a fork can have its parent's thread id
    frames: Sequence[_Frame]  # outermost first
    count: int


def costliest_lines(text: str) -> tuple[Line, ...]:
    """`text` is py-spy's raw format, with threads."""
    stacks = list(_stacks(text))
    # A stack that changed while it was read comes cut short, without the frames that mark a worker.
    workers = {stack.thread for stack in stacks if stack.where == WORKERS}
    stacks = [replace(stack, where=WORKERS) if stack.thread in workers else stack for stack in stacks]
    lines: list[Line] = []
    for where in (MAIN, WORKERS):
        lines += _costliest(where, [stack for stack in stacks if stack.where == where])
    return tuple(lines)


def _stacks(text: str) -> Iterator[_Stack]:
    for row in ROW.finditer(text):
        thread = THREAD.search(row["stack"])
        if thread is None:
            continue
        frames = [_Frame(name, file, int(line or 0)) for name, file, line in FRAME.findall(thread["frames"])]
        where = MAIN
        for index, frame in reversed(list(enumerate(frames))):
            is_import = "importlib" in frames[index - 1].file
            if WORKERS_START.search(frame.file) and frame.function.endswith(WORKERS_FUNCTIONS) and not is_import:
                where, frames = WORKERS, frames[index:]  # a forked worker still has its parent's frames above these
                break
        is_helper = where == MAIN and any(HELPERS.search(each.file) and each.function == "main" for each in frames)
        if frames and not is_helper:
            yield _Stack(where, row["stack"][: thread.end("thread")], frames, int(row["count"]))


def _costliest(where: str, stacks: Sequence[_Stack]) -> list[Line]:
    # Libraries keep threads that only ever wait, and each would take as large a share as the one that does the work.
    working = {stack.thread for stack in stacks if any(frame.is_own for frame in stack.frames)}
    working = working or {stack.thread for stack in stacks if stack.thread.endswith("MainThread")}
    innermost: defaultdict[_Frame, Counter[str]] = defaultdict(Counter)
    for stack in stacks:
        if stack.thread in working or not working:
            last = stack.frames[-1]
            own = next((frame for frame in reversed(stack.frames) if frame.is_own), last)
            innermost[own]["" if last is own else _name_of(last)] += stack.count
    total = sum(counts.total() for counts in innermost.values())
    lines = []
    for frame, counts in sorted(innermost.items(), key=lambda item: -item[1].total())[:MAX_LINES]:
        if total and counts.total() >= MIN_SHARE * total:
            code = mask_code(linecache.getline(frame.file, frame.line).strip())[:MAX_CODE_CHARACTERS]
            inside, _ = counts.most_common(1)[0]
            lines.append(Line(where, counts.total() / total, frame.file, frame.line, frame.function, code, inside))
    return lines


def _name_of(frame: _Frame) -> str:
    return "an import" if "importlib" in frame.file else f"{frame.function} ({_short(frame.file)})"


def _short(file: str) -> str:
    return PureWindowsPath(file).name  # which splits at either kind of slash


def lines_views(lines: Sequence[Line]) -> list[Block]:
    views: list[Block] = []
    for where in (MAIN, WORKERS):
        rows = [
            (f"{each.share:.0%}", f"{_short(each.file)}:{each.line}", each.code or each.function, each.inside)
            for each in lines
            if each.where == where
        ]
        if rows:
            views.append(View(f"Where the time went: {where}", [Table(["time", "line", "code", "mostly in"], rows)]))
    if views:
        views.append(Note("Waiting counts as time. A GPU's work is charged to whichever line next waits for it."))
    return views


def mask_code(code: str) -> str:
    """Hide what may be secret in a line of code, since a report is made to be shared. In doubt, too much goes.

    Its comment goes, and a string stays only if it is a few plain words, on a line that names no secret.
    """
    names_a_secret = ABOUT_SECRETS.search(code)

    def mask(match: re.Match[str]) -> str:
        quote, text = match["quote"], match["text"]
        if quote is None:
            return ""
        is_plain = len(text) <= MAX_PLAIN_CHARACTERS and PLAIN_TEXT.fullmatch(text) and scrub(text) == text
        return match[0] if is_plain and not names_a_secret else f"{quote}{PRIVATE}{quote}"

    masked = mask_keys(STRING_OR_COMMENT.sub(mask, code))  # the line may itself lie inside a long f-string
    return LONG_NUMBER.sub(PRIVATE, masked) if names_a_secret else masked
