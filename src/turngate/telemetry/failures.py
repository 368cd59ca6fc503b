"""Why an export failed, in our words.

The official exporters tell only their loggers: at each attempt, as an error, and with the
collector's address and words, which can hold its key. Other users of those loggers are unaffected.
"""

import contextlib
import enum
import logging
from collections.abc import Iterator
from contextvars import ContextVar

_reasons = ContextVar[list[str] | None]("reasons", default=None)


@contextlib.contextmanager
def collected() -> Iterator[list[str]]:
    """Collects the reasons why the export in the block fails. The last is the one that counts."""
    reasons = ["the export failed"]
    token = _reasons.set(reasons)
    try:
        yield reasons
    finally:
        _reasons.reset(token)


def note(reason: str) -> None:
    if reasons := _reasons.get():
        reasons.append(reason)


def intercept(*loggers: str) -> None:
    for name in loggers:
        filters = logging.getLogger(name).filters
        if _passes not in filters:
            filters.insert(0, _passes)  # ahead of one that swallows repeats


def _passes(record: logging.LogRecord) -> bool:
    for each in record.args or ():
        if isinstance(each, enum.Enum):
            note(f"gRPC status {each.name}")
    return _reasons.get() is None
