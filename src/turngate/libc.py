"""The C library, for the few calls that `os` lacks. It loads on first use."""

from collections.abc import Callable
from functools import cache

AT_FDCWD = -100
"""In place of a folder's descriptor: the current folder."""


@cache  # each `CDLL` makes a class, which only a full collection frees
def c_function(name: str) -> Callable[..., int] | None:
    """A function of the C library, or None if this system's lacks it."""
    import ctypes

    return getattr(ctypes.CDLL(None), name, None)
