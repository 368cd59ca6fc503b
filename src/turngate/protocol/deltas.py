"""Streamed text, encoded once for all subscribers and in a form that a slow one can merge."""

from collections.abc import Sequence

from turngate.protocol.encoding import encode
from turngate.protocol.wire import now_ms


class DeltaStream:
    """Notifications that differ only in their `delta`."""

    def __init__(self, method: str, **fields: object) -> None:
        self.method = method
        self.prefix = encode({"method": method, "params": {**fields, "delta": 0}})[: -len(b"0}}")]


def _suffix() -> bytes:
    return b'},"emittedAtMs":%d}' % now_ms()


class Deltas:
    """Consecutive fragments of one stream, a frame for each."""

    __slots__ = ("fragments", "frames", "size", "stream")

    def __init__(self, stream: DeltaStream, fragments: Sequence[str]) -> None:
        self.stream = stream
        self.fragments = fragments
        prefix = stream.prefix
        suffix = _suffix()
        self.frames = [prefix + encode(fragment) + suffix for fragment in fragments]
        self.size = sum(map(len, self.frames))


class MergedDeltas:
    """Fragments of one stream that wait for a slow client, as one growing frame."""

    __slots__ = ("_frame",)

    def __init__(self, stream: DeltaStream) -> None:
        self._frame = bytearray(stream.prefix + b'"')

    @property
    def size(self) -> int:
        return len(self._frame)

    @property
    def frames(self) -> list[bytes]:
        return [b'%s"%s' % (self._frame, _suffix())]

    def add(self, deltas: Deltas) -> None:
        self._frame += encode("".join(deltas.fragments))[1:-1]
