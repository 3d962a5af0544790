"""Step into a library's function."""

import functools
from collections.abc import Callable
from typing import Any


def wrapped(original: Any, wrapper: Callable[..., Any]) -> Any:
    """It looks like the original. Its calls go to `wrapper`, which is given the original before their own arguments."""

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return call


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """For good, so only in a process that exists to be observed."""
    setattr(owner, name, wrapped(getattr(owner, name), wrapper))
