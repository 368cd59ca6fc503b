"""Reads a repository's objects, loose or packed, without running git. It blocks.

A command may have written the repository, so every read is bounded and a damaged object is missing.
The formats are those of gitformat-pack(5).
"""

import bisect
import contextlib
import functools
import hashlib
import io
import os
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from turngate.exec.disk import open_resolved, read_settings
from turngate.exec.hidden.credentials import matching

_MOST_BYTES = 1 << 20
_MOST_DELTAS = 250
_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_DELTA_BY_OFFSET = 6
_DELTA_BY_NAME = 7
_PACK_HEADER_BYTES = 12
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_NAMES_START = len(_INDEX_HEADER) + 256 * 4
_DAMAGE = (OSError, ValueError, LookupError, OverflowError, zlib.error)


class GitObject(NamedTuple):
    """An object's kind and the start of its content. Both are empty if it is missing."""

    kind: str = ""
    content: bytes = b""


class ObjectStore:
    """The objects of one git folder."""

    def __init__(self, folder: str) -> None:
        self.git_folder = folder
        self.folder = os.path.realpath(f"{folder}/objects")
        is_sha256 = re.search(r"(?i)objectformat\s*=\s*sha256", read_settings(f"{folder}/config"))
        self._name_bytes = 32 if is_sha256 else 20
        indexes = matching(f"{self.folder}/pack", "*.idx")
        self.packs = [Pack(each.removesuffix(".idx"), self._name_bytes) for each in indexes]

    def loose_path(self, name: str) -> str:
        return f"{self.folder}/{name[:2]}/{name[2:]}"

    def read(self, name: str, limit: int = _MOST_BYTES) -> GitObject:
        """An object, of which a loose one gives about `limit` bytes."""
        with contextlib.suppress(*_DAMAGE), open_resolved(self.loose_path(name)) as file:
            header, _, content = _inflate(file, limit).partition(b"\0")
            return GitObject(header.partition(b" ")[0].decode(), content)
        for pack in self.packs:
            with contextlib.suppress(*_DAMAGE):
                return pack.read(pack.offset(name))
        return GitObject()

    def entries(self, tree: str) -> dict[str, str]:
        """The object of each entry of a tree. A folder's name ends with `/`."""
        entry = rb"(?s)(\d{5,6}) ([^\0]{1,255})\0(.{%d})" % self._name_bytes
        return {
            os.fsdecode(base) + "/" * (mode == b"40000"): name.hex()
            for mode, base, name in re.findall(entry, self.read(tree).content)
        }


class Pack:
    """A file of many objects, with its index. Without the object, a method raises an error."""

    def __init__(self, stem: str, name_bytes: int) -> None:
        self.path = f"{stem}.pack"
        self.is_cruft = os.path.exists(f"{stem}.mtimes")
        """Whether it is where `git gc` keeps the objects that nothing refers to."""
        self.index = f"{stem}.idx"
        self._name_bytes = name_bytes

    def names(self) -> Iterator[str]:
        with contextlib.suppress(*_DAMAGE), open_resolved(self.index) as index:
            for position in range(_count(index)):
                yield self._name_at(index, position).hex()

    def commits(self) -> Iterator[tuple[str, bytes]]:
        """The name and content of each commit. Git puts them first, the newest at the start."""
        hash_name = "sha256" if self._name_bytes == 32 else "sha1"
        offset = _PACK_HEADER_BYTES
        with contextlib.suppress(*_DAMAGE), open_resolved(self.path) as file:
            while True:
                kind, content = self._read(file, offset)
                if kind == "commit":
                    whole = b"commit %d\0%s" % (len(content), content)
                    yield hashlib.new(hash_name, whole).hexdigest(), content
                elif kind != "tag":
                    return
                offset = self._span(file, offset).stop

    def offset(self, name: str) -> int:
        with open_resolved(self.index) as index:
            count = _count(index)
            name_at = functools.partial(self._name_at, index)
            position = bisect.bisect_left(range(count), bytes.fromhex(name), key=name_at)
            if position == count or name_at(position).hex() != name:
                raise KeyError(name)
            offsets = _NAMES_START + count * (self._name_bytes + 4)
            index.seek(offsets + position * 4)
            offset = int.from_bytes(index.read(4))
            if offset >> 31:  # the number of an entry in the table of large offsets
                index.seek(offsets + count * 4 + (offset - (1 << 31)) * 8)
                offset = int.from_bytes(index.read(8))
            return offset

    def read(self, offset: int) -> GitObject:
        with open_resolved(self.path) as file:
            return self._read(file, offset)

    def span(self, name: str) -> range:
        """Where an object's compressed bytes lie. It is empty if the object is not here."""
        with contextlib.suppress(*_DAMAGE), open_resolved(self.path) as file:
            return self._span(file, self.offset(name))
        return range(0)

    def _read(self, file: BinaryIO, offset: int) -> GitObject:
        deltas: list[bytes] = []
        while len(deltas) <= _MOST_DELTAS:
            kind, offset = self._header(file, offset)
            content = _inflate(file, _MOST_BYTES)
            if kind in _KINDS:
                return GitObject(
                    _KINDS[kind], functools.reduce(_patched, reversed(deltas), content)
                )
            deltas.append(content)
        raise ValueError("too many deltas")

    def _span(self, file: BinaryIO, offset: int) -> range:
        self._header(file, offset)
        start = file.tell()
        _inflate(file, _MOST_BYTES)
        return range(start, file.tell())

    def _header(self, file: BinaryIO, offset: int) -> tuple[int, int]:
        """Read an entry's kind, and the offset of its base if it is a delta."""
        file.seek(offset)
        kind = _number_bytes(file)[0] >> 4 & 7
        if kind == _DELTA_BY_NAME:
            return kind, self.offset(file.read(self._name_bytes).hex())
        distance = -1
        for byte in _number_bytes(file) if kind == _DELTA_BY_OFFSET else b"":
            distance = (distance + 1) << 7 | byte & 0x7F
        return kind, offset - distance

    def _name_at(self, index: BinaryIO, position: int) -> bytes:
        index.seek(_NAMES_START + position * self._name_bytes)
        return index.read(self._name_bytes)


def _count(index: BinaryIO) -> int:
    start = index.read(_NAMES_START)
    return int.from_bytes(start[-4:]) if start.startswith(_INDEX_HEADER) else 0


def _number_bytes(file: BinaryIO) -> bytes:
    """Read a number of which every byte but the last has its high bit set."""
    found = file.read(1)
    while found[-1] & 0x80 and len(found) < 10:
        found += file.read(1) or b"\0"
    return found


def _inflate(file: BinaryIO, limit: int) -> bytes:
    """Read up to `limit` bytes of a zlib stream, and leave the file just past what that took."""
    stream = zlib.decompressobj()
    content = b""
    for _ in range(limit // 2048 + 1):
        content += stream.decompress(file.read(4096), limit - len(content))
        if stream.eof or len(content) == limit:
            break
    file.seek(-len(stream.unused_data), os.SEEK_CUR)
    return content


def _patched(base: bytes, delta: bytes) -> bytes:
    """Apply a delta, whose instructions each copy a part of the base or insert new bytes."""
    instructions = io.BytesIO(delta)
    _number_bytes(instructions)  # the sizes of the base and of the result
    _number_bytes(instructions)
    result = bytearray()
    while len(result) < _MOST_BYTES and (read := instructions.read(1)):
        if (code := read[0]) & 0x80:
            fields = bytes(instructions.read(1)[0] if code >> bit & 1 else 0 for bit in range(7))
            start = int.from_bytes(fields[:4], "little")
            result += base[start : start + (int.from_bytes(fields[4:], "little") or 0x10000)]
        else:
            result += instructions.read(code)
    return bytes(result)
