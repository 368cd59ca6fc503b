"""Has aiohttp read the system's certificates at its first TLS connection, not at its import.

Its import makes two TLS contexts and reads all certificates into each, which takes 50 ms and has no
switch. This changes `ssl` for the whole process, so only the command does it, never the library.
"""

import ssl
import sys
import traceback
from typing import Any

_read_certificates = ssl.SSLContext.set_default_verify_paths


def put_off_certificates() -> None:
    ssl.SSLContext.set_default_verify_paths = _read_unless_for_aiohttp  # type: ignore[method-assign,assignment]


def _read_unless_for_aiohttp(context: ssl.SSLContext) -> None:
    callers = traceback.walk_stack(sys._getframe())
    if any(frame.f_globals.get("__name__") == "aiohttp.connector" for frame, _ in callers):
        _read_at_first_connection(context)
    else:
        _read_certificates(context)


def _read_at_first_connection(context: ssl.SSLContext) -> None:
    def wrap_bio(*arguments: Any, **options: Any) -> ssl.SSLObject:
        _read_certificates(context)
        del vars(context)["wrap_bio"]
        return context.wrap_bio(*arguments, **options)

    vars(context)["wrap_bio"] = wrap_bio
