"""What the server sends, as JSON. A frame is made once, however many clients get it."""

import json

import msgspec

from turngate.protocol.wire import Notification, now_ms
from turngate.text import encodable

_encode = msgspec.json.Encoder().encode


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # it quotes a file name that is not UTF-8, which JSON cannot carry
        plain = msgspec.to_builtins(value, enc_hook=msgspec.json.decode)
        return encodable(json.dumps(plain, ensure_ascii=False, separators=(",", ":"))).encode()


def notification_frame(notification: Notification) -> bytes:
    return encode({"method": notification.method, "params": notification, "emittedAtMs": now_ms()})
