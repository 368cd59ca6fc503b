"""Turns frames into envelopes and back. A frame is measured before any of it is decoded."""

import codecs
import contextlib

import msgspec
from msgspec import UNSET, Raw, UnsetType

from turngate.json_shape import JsonShape
from turngate.limits import Limits
from turngate.protocol.encoding import encode
from turngate.protocol.errors import PARSE_ERROR, RpcError
from turngate.regex import lazy_regex

RequestId = int | str


class Envelope(msgspec.Struct, gc=False):
    """A request, a notification or an answer, whose parts are still JSON, and empty if absent."""

    id: RequestId | UnsetType | None = UNSET
    method: str | None = None
    params: Raw = Raw()
    result: Raw = Raw()
    error: Raw = Raw()
    trace: Raw = Raw()


_decode_envelope = msgspec.json.Decoder(Envelope).decode
_ID = rb'\s*"id"\s*:\s*("[^"\\]*"|-?\d+)\s*'
_PLAIN_MEMBER = rb'\s*"\w+"\s*:\s*"[^"\\]*"\s*'
_LEADING_ID = lazy_regex(rb"^\s*\{(?:%s,)*%s[,}]" % (_PLAIN_MEMBER, _ID))
_TRAILING_ID = lazy_regex(rb",%s(?:,%s)*\}\s*$" % (_ID, _PLAIN_MEMBER))
_HALF_A_CHARACTER = lazy_regex(rb"(?i)\\ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f]")
_ERROR_PLACE = lazy_regex(r"\(byte (\d+)\)")
ID_WINDOW = 256
"""How much of each end of a refused frame is searched for its id."""


class FrameCheck:
    """Checks a frame's shape and text piece by piece, so that a large one holds nobody up."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._shape = JsonShape()
        self._text = codecs.getincrementaldecoder("utf-8")()

    def add(self, piece: bytes) -> None:
        """Raise an `RpcError` if the frame cannot be taken with this piece."""
        most = self._limits.message_values
        deepest = self._limits.message_depth
        self._shape.add(piece)
        if max(self._shape.commas, self._shape.containers) >= most:
            raise RpcError(f"message holds more than {most} values", "tooManyValues")
        if self._shape.depth > deepest:
            raise RpcError(f"message nests deeper than {deepest}", "nestingTooDeep")
        try:
            self._text.decode(piece)  # msgspec does not check the text that it skips
        except UnicodeDecodeError as error:
            raise _parse_error(error) from None


def decode(frame: bytes, limits: Limits, *, is_checked: bool = False) -> Envelope:
    """`is_checked`: all of the frame has passed a `FrameCheck`."""
    if len(frame) > limits.message_bytes:
        raise too_large(limits)
    if not (is_checked or _is_plainly_fine(frame, limits)):
        FrameCheck(limits).add(frame)
    try:
        return _decode_envelope(frame)
    except msgspec.ValidationError as error:
        raise RpcError(f"Invalid request: {error}", "invalidRequest") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        place = int(found[1]) if (found := _ERROR_PLACE.search(str(error))) else len(frame)
        # Such a frame may well be JSON, so its caller gets its id back.
        if _HALF_A_CHARACTER.search(frame, place - 12, place + 6):
            raise RpcError(
                "Invalid request: a string holds a lone surrogate", "invalidText"
            ) from None
        raise _parse_error(error) from None


def too_large(limits: Limits) -> RpcError:
    return RpcError(f"message exceeds {limits.message_bytes} bytes", "messageTooLarge")


def _is_plainly_fine(frame: bytes, limits: Limits) -> bool:
    """Whether a frame is too short, and has too few brackets, to fail a `FrameCheck`."""
    size = len(frame)
    if size >= limits.message_values or not frame.isascii():
        return False
    deepest = limits.message_depth
    return size <= deepest or frame.count(b"{") + frame.count(b"[") <= deepest


def _parse_error(cause: Exception) -> RpcError:
    return RpcError(f"Parse error: {cause}", "parseError", PARSE_ERROR)


def salvage_id(frame: bytes) -> RequestId | None:
    """The id of a frame that was refused unparsed, so that its caller need not wait forever."""
    if found := _LEADING_ID.search(frame[:ID_WINDOW]) or _TRAILING_ID.search(frame[-ID_WINDOW:]):
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            request_id: RequestId = msgspec.json.decode(found[1])
            return request_id
    return None


def result_frame(request_id: RequestId, result: object) -> bytes:
    return encode({"id": request_id, "result": {} if result is None else result})


def error_frame(request_id: RequestId | None, error: RpcError) -> bytes:
    body = {"code": error.code, "message": error.message, "data": error.data}
    return encode({"id": request_id, "error": body})
