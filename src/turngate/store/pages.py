"""Reads the records of a SQLite file straight from its pages, however much of it is damaged.

SQLite stops at the first bad page and reads nothing without a header, and apsw lacks its recovery
extension. The layout is that of https://www.sqlite.org/fileformat2.html. Nothing here writes.
"""

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from turngate.store.sqlite_file import PAGE_BYTES

_PAGE_SIZES = PAGE_BYTES, 4096
"""A store that an earlier release made has the second."""
_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_WAL_HEADER_BYTES = 32
_FRAME_HEADER = struct.Struct(">II8s8x")
_INDEX_BRANCH = 2
_TABLE_BRANCH = 5
_INDEX_LEAF = 10
_TABLE_LEAF = 13
_NUMBER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
"""The size of a value, by its type's code."""
_UNREADABLE = IndexError, ValueError, struct.error


class RawRecord(NamedTuple):
    """The values of one row or index entry. Each that could not be read is None."""

    values: list[Any]
    is_whole: bool
    has_rowid: bool


class TreePage(NamedTuple):
    """What could be read of one page of a table or an index."""

    children: list[int]
    records: list[RawRecord]
    is_whole: bool


class PageFile:
    """A database file, with the committed part of its write-ahead log laid over it."""

    def __init__(self, database: BinaryIO, wal: BinaryIO | None, page_bytes: int) -> None:
        self._database = database
        self._wal = wal
        self._page_bytes = page_bytes
        self._frames: dict[int, int] = {}
        self.page_count = -(-os.fstat(database.fileno()).st_size // page_bytes)
        if wal:
            self._read_frames(wal)

    @classmethod
    def open(cls, database: BinaryIO, wal: BinaryIO | None) -> "PageFile":
        """The file in the page size that its header names, or else in the one that reads best."""
        readings = [cls(database, wal, size) for size in _PAGE_SIZES]
        named = (each for each in readings if each._has_named_page_size())
        return next(named, None) or max(readings, key=cls._count_whole_records)

    @property
    def user_version(self) -> int | None:
        """The format that the header names, or None if there is no header."""
        page = self._page(1)
        return int.from_bytes(page[60:64]) if page.startswith(_MAGIC) else None

    def free_pages(self) -> tuple[set[int], bool]:
        """The pages that hold only what was deleted, and whether these are all of them."""
        if self.user_version is None:
            return set(), False
        trunk, expected = struct.unpack_from(">II", self._page(1), 32)
        free: set[int] = set()
        with contextlib.suppress(struct.error):
            while trunk and trunk not in free:
                page = self._page(trunk)
                following, count = struct.unpack_from(">II", page)
                free.update((trunk, *struct.unpack_from(f">{count}I", page, 8)))
                trunk = following
        return free, len(free) == expected

    def walk(self, root: int) -> Iterator[tuple[int, TreePage]]:
        """Each page that a tree's root still leads to, with its number."""
        seen = set()
        waiting = [root]
        while waiting:
            number = waiting.pop()
            if number in seen:
                yield number, TreePage([], [], is_whole=False)
                continue
            seen.add(number)
            page = self.tree_page(number)
            waiting += reversed(page.children)
            yield number, page

    def tree_page(self, number: int) -> TreePage:
        page = self._page(number)
        start = _HEADER_BYTES if number == 1 else 0
        kind = page[start]
        is_branch = kind in (_INDEX_BRANCH, _TABLE_BRANCH)
        (count,) = struct.unpack_from(">H", page, start + 3)
        pointers = start + (12 if is_branch else 8)
        cells_from = pointers + 2 * count
        if cells_from > self._page_bytes or not (is_branch or kind in (_INDEX_LEAF, _TABLE_LEAF)):
            return TreePage([], [], is_whole=False)
        children = []
        records = []
        is_whole = True
        for offset in struct.unpack_from(f">{count}H", page, pointers):
            if not cells_from <= offset < self._page_bytes:
                is_whole = False
                continue
            if is_branch:
                children.append(int.from_bytes(page[offset : offset + 4]))
            if kind != _TABLE_BRANCH:
                try:
                    records.append(self._record(page, offset + 4 * is_branch, kind == _TABLE_LEAF))
                except _UNREADABLE:
                    is_whole = False
        if is_branch:
            children.append(int.from_bytes(page[start + 8 : start + 12]))
        return TreePage(children, records, is_whole)

    def _has_named_page_size(self) -> bool:
        return self._page(1).startswith(_MAGIC + self._page_bytes.to_bytes(2))

    def _count_whole_records(self) -> int:
        pages = map(self.tree_page, range(1, self.page_count + 1))
        return sum(record.is_whole for page in pages for record in page.records)

    def _record(self, page: bytes, offset: int, has_rowid: bool) -> RawRecord:
        size, offset = _varint(page, offset)
        if has_rowid:
            _, offset = _varint(page, offset)
        end = offset + _bytes_in_page(size, has_rowid, self._page_bytes)
        payload = bytearray(page[offset:end])
        following = int.from_bytes(page[end : end + 4])
        seen = {0}
        while len(payload) < size and following not in seen:
            seen.add(following)
            overflow = self._page(following)
            if not any(overflow):
                break
            payload += overflow[4:]
            following = int.from_bytes(overflow[:4])
        values, is_whole = _decode(payload, size)
        return RawRecord(values, is_whole, has_rowid)

    def _page(self, number: int) -> bytes:
        """A page's bytes. What is cut off, or what the disk cannot read, comes as zeros."""
        content = b""
        size = self._page_bytes
        with contextlib.suppress(OSError):
            if self._wal and number in self._frames:
                content = os.pread(self._wal.fileno(), size, self._frames[number])
            elif number > 0:
                content = os.pread(self._database.fileno(), size, (number - 1) * size)
        return content.ljust(size, b"\0")

    def _read_frames(self, wal: BinaryIO) -> None:
        wal.seek(0)
        salt = wal.read(_WAL_HEADER_BYTES)[16:24]
        uncommitted = {}
        frame_bytes = _FRAME_HEADER.size + self._page_bytes
        while len(frame := wal.read(frame_bytes)) == frame_bytes:
            number, pages_after_commit, frame_salt = _FRAME_HEADER.unpack_from(frame)
            if frame_salt != salt:  # from before the log last started afresh
                continue
            uncommitted[number] = wal.tell() - self._page_bytes
            if pages_after_commit:
                self._frames |= uncommitted
                uncommitted = {}
                self.page_count = min(pages_after_commit, max(self.page_count, *self._frames))


def _varint(data: bytes | bytearray, offset: int) -> tuple[int, int]:
    """A number of one to nine bytes, and the offset behind it."""
    number = 0
    for at in range(offset, offset + 8):
        number = number << 7 | data[at] & 0x7F
        if data[at] < 0x80:
            return number, at + 1
    return number << 8 | data[offset + 8], offset + 9


def _bytes_in_page(size: int, has_rowid: bool, page_bytes: int) -> int:
    """How much of a record is in its own page. The rest is in a chain of overflow pages."""
    most = page_bytes - 35 if has_rowid else (page_bytes - 12) * 64 // 255 - 23
    least = (page_bytes - 12) * 32 // 255 - 23
    if size <= most:
        return size
    filling_its_pages = least + (size - least) % (page_bytes - 4)
    return filling_its_pages if filling_its_pages <= most else least


def _decode(payload: bytearray, size: int) -> tuple[list[Any], bool]:
    """A record's values, and whether all were there. Raises if its list of types is damaged."""
    header_end, offset = _varint(payload, 0)
    values: list[Any] = []
    is_whole = True
    start = header_end
    while offset < header_end:
        code, offset = _varint(payload, offset)
        end = start + (_NUMBER_BYTES[code] if code < 12 else (code - 12) // 2)
        try:
            values.append(_value(code, bytes(memoryview(payload)[start:end]), end - start))
        except ValueError:
            values.append(None)
            is_whole = False
        start = end
    if start != size or not values:
        raise ValueError("the sizes of its values do not add up")
    return values, is_whole


def _value(code: int, content: bytes, size: int) -> object:
    if len(content) < size or code == 7:  # no store holds a floating-point number
        raise ValueError("it is cut off or garbled")
    if code >= 12:
        return content.decode() if code % 2 else content
    if code >= 8:
        return code - 8
    return int.from_bytes(content, signed=True) if code else None
