"""Server-sent events, split a network chunk at a time. Only their data matters to us."""

import codecs
import re

from turngate.providers.model import ProviderError

MAX_EVENT_BYTES = 64 << 20
_DATA = re.compile(rb"\ndata: ?(.*)")


class EventSplitter:
    """Finds the events in a body, wherever its chunks end and whatever its line ends are."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._rest = bytearray(b"\n")
        """The unfinished event, after the line end that precedes it."""
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        rest = self._rest
        searched = len(rest) - 1
        rest += chunk
        end = rest.rfind(b"\n\n", searched)
        whole = b""
        if end >= 0:
            whole = bytes(rest[:end])
            del rest[: end + 1]
        if len(rest) > self._limit:
            raise ProviderError("badRequest", f"The provider sent an event over {self._limit} B.")
        if whole.startswith(codecs.BOM_UTF8, 1):
            whole = b"\n" + whole[4:]
        events = (_DATA.findall(b"\n" + event) for event in whole.split(b"\n\n"))
        return [data for lines in events if (data := b"\n".join(lines))]
