"""The one way in which the stand-in refuses what it can't do."""

from devicelab.base.errors import LabError
from devicelab.standin.adapter import emit


class StandInLimitError(LabError):
    """The program may well be right, and the stand-in can't follow it."""


def limit(what: str) -> StandInLimitError:
    """`what` completes "The stand-in GPU can't ..."."""
    return StandInLimitError(f"The stand-in GPU can't {what}. That is a limit of the stand-in, not a bug in your code.")


def skipped_work(what: str) -> StandInLimitError:
    """A limit that spoils the count of memory, even if the program catches the error and goes on."""
    emit.remark("skipped-work")
    return limit(what)
