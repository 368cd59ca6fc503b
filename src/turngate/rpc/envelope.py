"""Turns frames into envelopes and back. A frame is measured before any of it is decoded."""

import contextlib
import itertools

import msgspec
from msgspec import UNSET, Raw, UnsetType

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
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_ID = rb'\s*"id"\s*:\s*("[^"\\]*"|-?\d+)\s*'
_PLAIN_MEMBER = rb'\s*"\w+"\s*:\s*"[^"\\]*"\s*'
_LEADING_ID = lazy_regex(rb"^\s*\{(?:%s,)*%s[,}]" % (_PLAIN_MEMBER, _ID))
_TRAILING_ID = lazy_regex(rb",%s(?:,%s)*\}\s*$" % (_ID, _PLAIN_MEMBER))
_HALF_A_CHARACTER = lazy_regex(rb"(?i)\\ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f]")
ID_WINDOW = 256
"""How much of each end of a refused frame is searched for its id."""


def decode(frame: bytes, limits: Limits) -> Envelope:
    if len(frame) > limits.message_bytes:
        raise too_large(limits)
    if len(frame) > min(limits.message_depth, limits.message_values):
        _check_shape(frame, limits)
    try:
        if not frame.isascii():
            frame.decode()  # msgspec does not check the text that it skips
        return _decode_envelope(frame)
    except msgspec.ValidationError as error:
        raise RpcError(f"Invalid request: {error}", "invalidRequest") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if _HALF_A_CHARACTER.search(frame):  # it may well be JSON, so its caller gets its id back
            raise RpcError(
                "Invalid request: a string holds a lone surrogate", "invalidText"
            ) from None
        raise RpcError(f"Parse error: {error}", "parseError", PARSE_ERROR) from None


def too_large(limits: Limits) -> RpcError:
    return RpcError(f"message exceeds {limits.message_bytes} bytes", "messageTooLarge")


def _check_shape(frame: bytes, limits: Limits) -> None:
    most = limits.message_values
    unescaped = frame.replace(b"\\\\", b"").replace(b'\\"', b"")
    # A value has at most two strings, its key and itself, and each has two quotes.
    pieces = unescaped.split(b'"', 4 * most)
    structure = b"".join(pieces[::2])
    brackets = structure.translate(None, _NOT_BRACKETS)
    if len(pieces) > 4 * most or max(structure.count(b","), len(brackets) // 2) >= most:
        raise RpcError(f"message holds more than {most} values", "tooManyValues")
    if (
        max(itertools.accumulate(map(_STEP.__getitem__, brackets), initial=0))
        > limits.message_depth
    ):
        raise RpcError(f"message nests deeper than {limits.message_depth}", "nestingTooDeep")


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
