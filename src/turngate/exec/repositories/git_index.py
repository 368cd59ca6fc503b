"""Tells a forged index from one that git wrote. The format is that of gitformat-index(5)."""

import struct
from collections.abc import Iterator

MAX_INDEX_BYTES = 64 << 20
_STATUS_BYTES = 40
_EXTENDED = 0x4000
_LENGTH = 0xFFF


def is_forged(index: bytes, hash_bytes: int) -> bool:
    """Whether an index is damaged, or names a path outside its checkout or inside a `.git`.

    Git writes no such path, but follows one to a submodule.
    """
    try:
        paths = (b"/%s/" % path for path in _paths(index, hash_bytes) if path)
        return any(path[:2] == b"//" or b"/../" in path or b"/.git/" in path for path in paths)
    except (ValueError, IndexError, struct.error):
        return True


def _paths(index: bytes, hash_bytes: int) -> Iterator[bytes]:
    version, count = struct.unpack_from(">4xII", index)
    start = 12
    path = b""
    for _ in range(count):
        at = start + _STATUS_BYTES + hash_bytes
        (flags,) = struct.unpack_from(">H", index, at)
        at += 4 if flags & _EXTENDED else 2
        kept = 0
        if version == 4:  # it starts with the last path, less some bytes at the end
            dropped = index[at] & 0x7F
            if index[at] & 0x80:
                at += 1
                dropped = (dropped + 1 << 7) + index[at]
            if index[at] & 0x80 or dropped > len(path):
                raise ValueError("it drops more than there is")
            at += 1
            kept = len(path) - dropped
        end = index.index(b"\0", at)
        path = path[:kept] + index[at:end]
        if len(path) != flags & _LENGTH:
            raise ValueError("a path has another length than it says")
        yield path
        start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
