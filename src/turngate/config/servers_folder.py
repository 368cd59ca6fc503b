"""The folder that the server started in, which may have been removed since."""

import os

from turngate.protocol.errors import invalid_params

GONE = "the folder that the server started in is gone"


def absolute(path: str | None = None, start: str | None = None) -> str:
    """A request's path in full. A relative one, or none, starts from `start` or the server's."""
    try:
        return os.path.abspath(os.path.join(start or "", path or os.curdir))
    except FileNotFoundError:
        raise invalid_params(f"{GONE}; pass full paths, or restart it in another") from None
