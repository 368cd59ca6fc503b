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
import struct
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from turngate.exec.disk import Stamp, keep_latest, matching, open_resolved, stamp
from turngate.exec.repositories.git_settings import hash_bytes

_MOST_BYTES = 1 << 20
_MOST_DELTAS = 250
_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_DELTA_BY_OFFSET = 6
_DELTA_BY_NAME = 7
_OFFSETS_AT_ONCE = 1 << 16
_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_NAMES_START = len(_INDEX_HEADER) + 256 * 4
_DAMAGE = (OSError, ValueError, LookupError, OverflowError, struct.error, zlib.error)


class GitObject(NamedTuple):
    """An object's kind and the start of its content. Both are empty if it is missing."""

    kind: str = ""
    content: bytes = b""


class ObjectStore:
    """The objects of one git folder."""

    def __init__(self, folder: str) -> None:
        self.git_folder = folder
        self.folder = os.path.realpath(f"{folder}/objects")
        self._name_bytes = hash_bytes(folder)
        indexes = matching(f"{self.folder}/pack", "*.idx")
        self.packs = [_pack(each, self._name_bytes, stamp(each)) for each in indexes]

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

    def __init__(self, index: str, name_bytes: int) -> None:
        stem = index.removesuffix(".idx")
        self.path = f"{stem}.pack"
        self.is_cruft = os.path.exists(f"{stem}.mtimes")
        """Whether it is where `git gc` keeps the objects that nothing refers to."""
        self.index = index
        self._name_bytes = name_bytes

    def names(self) -> Iterator[str]:
        with contextlib.suppress(*_DAMAGE), open_resolved(self.index) as index:
            for position in range(_count(index)):
                yield self._name_at(index, position).hex()

    def commits(self) -> Iterator[tuple[str, bytes]]:
        """The name and content of each commit."""
        return self._search(["commit"])

    def likely_holders(self, name: str) -> Iterator[str]:
        """Trees and commits that mention an object. A delta that only copies the name is missed."""
        middle = name[8:-8]  # a delta may share the first or last bytes with its base
        marks = re.compile(middle.encode() + b"|" + re.escape(bytes.fromhex(middle)))
        return (holder for holder, _ in self._search(["commit", "tree"], marks))

    def offset(self, name: str) -> int:
        with open_resolved(self.index) as index:
            count = _count(index)
            name_at = functools.partial(self._name_at, index)
            position = bisect.bisect_left(range(count), bytes.fromhex(name), key=name_at)
            if position == count or name_at(position).hex() != name:
                raise KeyError(name)
            return next(self._offsets_at(index, count, range(position, position + 1)))

    def read(self, offset: int) -> GitObject:
        with open_resolved(self.path) as file:
            return self._read(file, offset)

    def span(self, name: str) -> range:
        """Where an object's compressed bytes lie. It is empty if the object is not here."""
        with contextlib.suppress(*_DAMAGE), open_resolved(self.path) as file:
            self._header(file, self.offset(name))
            start = file.tell()
            stream = zlib.decompressobj()
            while not stream.eof and (piece := file.read(4096)):
                stream.decompress(piece)
            return range(start, file.tell() - len(stream.unused_data))
        return range(0)

    def _search(
        self, kinds: list[str], marks: re.Pattern[bytes] | None = None
    ) -> Iterator[tuple[str, bytes]]:
        """The name and content of the objects of some kinds, whose own bytes have any `marks`.

        It passes every entry: git puts most commits first, but a delta may lie anywhere.
        """
        hash_name = "sha256" if self._name_bytes == 32 else "sha1"
        of_kind = set()
        with contextlib.suppress(*_DAMAGE), open_resolved(self.path) as file:
            for offset in self._offsets_in_order():
                try:
                    code, base = self._header(file, offset)
                    # The kind of a delta is its base's, which is not yet known if that comes later.
                    if not (_KINDS.get(code) in kinds or base in of_kind or base > offset):
                        continue
                    of_kind.add(offset)
                    if marks and not marks.search(_inflate(file, _MOST_BYTES)):
                        continue
                    kind, content = self._read(file, offset)
                except _DAMAGE:
                    continue
                if kind in kinds:
                    whole = b"%s %d\0%s" % (kind.encode(), len(content), content)
                    yield hashlib.new(hash_name, whole).hexdigest(), content

    def _offsets_in_order(self) -> Iterator[int]:
        # Sorted in parts, since one sort of millions would stall every other thread.
        parts: dict[int, array[int]] = defaultdict(lambda: array("Q"))
        with open_resolved(self.index) as index:
            count = _count(index)
            for start in range(0, count, _OFFSETS_AT_ONCE):
                positions = range(count)[start : start + _OFFSETS_AT_ONCE]
                for offset in self._offsets_at(index, count, positions):
                    if not offset:  # a file with holes could seem to have billions
                        raise ValueError("the index is damaged")
                    parts[offset >> 22].append(offset)
        for part in sorted(parts):
            yield from sorted(set(parts.pop(part)))

    def _offsets_at(self, index: BinaryIO, count: int, positions: range) -> Iterator[int]:
        table = _NAMES_START + count * (self._name_bytes + 4)
        index.seek(table + positions.start * 4)
        for offset in struct.unpack(f">{len(positions)}I", index.read(len(positions) * 4)):
            if offset >> 31:  # the number of an entry in the table of large offsets
                index.seek(table + count * 4 + (offset - (1 << 31)) * 8)
                yield int.from_bytes(index.read(8))
            else:
                yield offset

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

    def _header(self, file: BinaryIO, offset: int) -> tuple[int, int]:
        """Read an entry's kind, and the offset of its base if it is a delta, or else its own."""
        file.seek(offset)
        kind = _number_bytes(file)[0] >> 4 & 7
        if kind == _DELTA_BY_NAME:
            return kind, self.offset(file.read(self._name_bytes).hex())
        if kind != _DELTA_BY_OFFSET:
            return kind, offset
        distance = -1
        for byte in _number_bytes(file):
            distance = (distance + 1) << 7 | byte & 0x7F
        return kind, offset - distance

    def _name_at(self, index: BinaryIO, position: int) -> bytes:
        index.seek(_NAMES_START + position * self._name_bytes)
        return index.read(self._name_bytes)


@keep_latest(1024)
def _pack(index: str, name_bytes: int, _stamp: Stamp | None) -> Pack:
    """The same object for as long as a pack is unchanged, so that no search of it is repeated."""
    return Pack(index, name_bytes)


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
    """Read up to `limit` bytes of a zlib stream."""
    stream = zlib.decompressobj()
    content = b""
    for _ in range(limit // 2048 + 1):
        content += stream.decompress(file.read(4096), limit - len(content))
        if stream.eof or len(content) == limit:
            break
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
