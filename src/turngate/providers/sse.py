"""Server-sent events, split a network chunk at a time. Only their data matters to us."""

import codecs

from turngate.providers.model import ProviderError
from turngate.regex import lazy_regex

MAX_EVENT_BYTES = 16 << 20
_DATA = lazy_regex(rb"\ndata: ?(.*)")
_FROM_DATA_ON = lazy_regex(rb"\ndata: ?(.*(?:\n.+)*+)")
"""An event from its first data to its end, which is nearly always on the same line."""
_CR, _LF = b"\r\n"


class EventSplitter:
    """Finds the events in a body, wherever its chunks end and whatever its line ends are."""

    def __init__(self) -> None:
        self._rest = bytearray(b"\n")
        """The unfinished event, after the line end that precedes it."""
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes."""
        if self._after_cr or _CR in chunk:
            chunk = self._with_plain_line_ends(chunk)
        is_whole = len(self._rest) == 1 and chunk.endswith(b"\n\n")
        whole = b"\n" + chunk if is_whole else self._completed_by(chunk)
        if whole.startswith(codecs.BOM_UTF8, 1):
            whole = b"\n" + whole[4:]
        events = _FROM_DATA_ON.findall(whole)
        return [data for each in events if (data := _all_data(each) if _LF in each else each)]

    def _with_plain_line_ends(self, chunk: bytes) -> bytes:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _completed_by(self, chunk: bytes) -> bytes:
        """Add a chunk to the unfinished event, and take out the events that are whole then."""
        rest = self._rest
        searched = len(rest) - 1
        rest += chunk
        end = rest.rfind(b"\n\n", searched)
        whole = b""
        if end >= 0:
            whole = bytes(memoryview(rest)[:end])
            del rest[: end + 1]
        if len(rest) > MAX_EVENT_BYTES:
            problem = f"The provider sent an event over {MAX_EVENT_BYTES} B."
            raise ProviderError("badRequest", problem)
        return whole


def _all_data(from_data_on: bytes) -> bytes:
    return b"\n".join(_DATA.findall(b"\ndata: " + from_data_on))
