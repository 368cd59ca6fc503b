"""Finds rollout files and reads their lines. All of it blocks.

A fork or a revert starts a new file whose first line names the file, and the length of it, that
holds the history before. Of a thread's files, the one with the newest id is the current one.
Codex may compress a file that is not in use, and unpacks it to go on. If both are there, the plain
one counts.
"""

import contextlib
import io
import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from turngate.importer.transcript import MAX_LINE_BYTES
from turngate.protocol.wire import UUID

log = logging.getLogger(__name__)
NAME = re.compile(rf"rollout-[0-9T-]*?-({UUID})(?:_({UUID}))?\.jsonl(\.zst)?")


class RolloutLine(msgspec.Struct):
    """One record of a rollout file, with its payload as Codex wrote it."""

    type: str
    payload: dict[str, Any]
    timestamp: datetime

    @property
    def at_ms(self) -> int:
        return int(self.timestamp.timestamp() * 1000)


class _Name(msgspec.Struct):
    """A line of `session_index.jsonl`, which gives a thread its name."""

    id: str
    thread_name: str


class _Base(msgspec.Struct):
    """The rollout that another builds on, and how much of it counts."""

    thread_id: str
    end_byte_offset: int = 0


_decode_line = msgspec.json.Decoder(RolloutLine).decode


class RolloutFiles:
    """One look at the home's rollouts."""

    def __init__(self, root: Path) -> None:
        self.archive = root / "archived_sessions"
        self._root = root
        by_age = sorted(
            (found[2] or "", found[1], not found[3], os.path.join(folder, name))
            for top in (root / "sessions", self.archive)
            for folder, _, names in os.walk(top)
            for name in names
            if (found := NAME.fullmatch(name))
        )
        self.current = {thread_id: path for _, thread_id, _, path in by_age}
        self._by_own_id = {own_id or thread_id: path for own_id, thread_id, _, path in by_age}

    @cached_property
    def names(self) -> dict[str, str]:
        """The name of each thread that has one, by its id."""
        names = {}
        with contextlib.suppress(OSError):
            for raw in _raw_lines(str(self._root / "session_index.jsonl"), None):
                with contextlib.suppress(ValueError):
                    entry = msgspec.json.decode(raw, type=_Name)
                    names[entry.id] = entry.thread_name
        return names

    def whole_history(self, path: str) -> Iterator[RolloutLine]:
        """The lines of the files that this one builds on, oldest first, and then its own."""
        ends: dict[str, int | None] = {path: None}
        while (first := next(own_lines(path), None)) and first.payload.get("history_base"):
            base = msgspec.convert(first.payload["history_base"], _Base)
            path = self._by_own_id.get(base.thread_id, "")
            if not path or path in ends:
                raise ValueError(f"it builds on the rollout of {base.thread_id}; restore that file")
            ends[path] = base.end_byte_offset
        return itertools.chain.from_iterable(itertools.starmap(own_lines, reversed(ends.items())))


def own_lines(path: str, end: int | None = None) -> Iterator[RolloutLine]:
    """The records of one file, up to byte `end`. A torn or unknown line costs only itself."""
    for raw in _raw_lines(path, end):
        # A writer that died in mid-line may have had its next record appended to the stump.
        for start in dict.fromkeys((0, max(0, raw.rfind(b'{"timestamp":"')))):
            try:
                line = _decode_line(raw[start:])
            except (ValueError, RecursionError):
                continue
            yield line
            break
        else:
            if not raw.isspace():
                log.info("left out %d bytes of %s, which are no record", len(raw), path)


def _raw_lines(path: str, end: int | None) -> Iterator[bytes]:
    if not os.path.isfile(path):  # a FIFO would never open
        raise FileNotFoundError("there is no such file")
    with _unpacked(path) if path.endswith(".zst") else open(path, "rb") as file:
        while (end is None or file.tell() < end) and (raw := file.readline(MAX_LINE_BYTES)):
            yield raw


@contextlib.contextmanager
def _unpacked(path: str) -> Iterator[io.BufferedIOBase]:
    """A compressed file, read as a stream. The library refuses a window over 128 MiB."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.ZstdFile(path) as file:
            yield file
    except (zstd.ZstdError, EOFError) as error:
        raise ValueError(f"its compressed data is damaged: {error}") from None
