"""Finds rollout files and reads their lines. All of it blocks.

A fork or a revert starts a new file whose first line names the file, and the length of it, that
holds the history before. Of a thread's files, the one with the newest id is the current one.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from turngate.importer.transcript import MAX_LINE_BYTES

FOLDERS = ("sessions", "archived_sessions")
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NAME = re.compile(rf"rollout-.*?-({UUID})(?:_({UUID}))?\.jsonl")
_DEEPEST_BASE = 500


class Line(msgspec.Struct):
    type: str
    payload: dict[str, Any]
    timestamp: datetime

    @property
    def at_ms(self) -> int:
        return int(self.timestamp.timestamp() * 1000)


class _Name(msgspec.Struct):
    id: str
    thread_name: str


_decode_line = msgspec.json.Decoder(Line).decode


def find_files(root: Path) -> dict[tuple[str, str], str]:
    """The path for each pair of a thread's id and a file's own id."""
    return {
        (found[1], found[2] or found[1]): os.path.join(folder, name)
        for top in FOLDERS
        for folder, _, names in os.walk(root / top)
        for name in names
        if (found := _NAME.fullmatch(name))
    }


def current_files(root: Path) -> dict[str, str]:
    by_age = sorted(find_files(root).items(), key=lambda each: (each[0][0] != each[0][1], each[0]))
    return {thread_id: path for (thread_id, _), path in by_age}


def read_names(root: Path) -> dict[str, str]:
    names = {}
    with contextlib.suppress(OSError):
        for raw in _raw_lines(str(root / "session_index.jsonl"), None):
            with contextlib.suppress(ValueError):
                entry = msgspec.json.decode(raw, type=_Name)
                names[entry.id] = entry.thread_name
    return names


def own_lines(path: str, end: int | None = None) -> Iterator[Line]:
    """A line that is torn, or in no form that we know, costs only itself."""
    for raw in _raw_lines(path, end):
        # A writer that died in mid-line may have had its next record appended to the stump.
        for start in dict.fromkeys((0, max(0, raw.rfind(b'{"timestamp":"')))):
            try:
                line = _decode_line(raw[start:])
            except (ValueError, RecursionError):
                continue
            yield line
            break


def whole_history(path: str, root: Path) -> Iterator[Line]:
    """The lines of the files that this one builds on, oldest first, and then its own."""
    chain: list[tuple[str, int | None]] = [(path, None)]
    paths: dict[str, str] = {}
    while len(chain) < _DEEPEST_BASE:
        first = next(own_lines(chain[-1][0]), None)
        if not isinstance(base := first and first.payload.get("history_base"), dict):
            break
        paths = paths or {own_id: found for (_, own_id), found in find_files(root).items()}
        if (earlier := paths.get(str(base.get("thread_id")))) is None:
            raise FileNotFoundError(f"{path} builds on the rollout of {base.get('thread_id')}")
        chain.append((earlier, int(base.get("end_byte_offset") or 0)))
    return itertools.chain.from_iterable(itertools.starmap(own_lines, reversed(chain)))


def _raw_lines(path: str, end: int | None) -> Iterator[bytes]:
    if not os.path.isfile(path):  # a FIFO would never open
        raise FileNotFoundError(f"{path} is not a file")
    with open(path, "rb") as file:
        while (end is None or file.tell() < end) and (raw := file.readline(MAX_LINE_BYTES)):
            yield raw
