"""Where the other nodes reach this one."""

import contextlib

from yarl import URL

from turngate.transports.binding import tcp_address
from turngate.transports.listener import ListenError


def check_address(listen: str, advertise: str | None) -> None:
    """Raise `ListenError` unless the address is one that other nodes can reach.

    That address is `advertise`, or else the one that is listened on.
    """
    if not listen.startswith("ws://"):
        if advertise:
            raise ListenError("--advertise needs --listen ws://IP:PORT")
    elif advertise is None:
        if tcp_address(listen)[0].is_unspecified:
            raise ListenError(f"other nodes cannot reach {listen}: add --advertise ws://HOST:PORT")
    elif not _is_address(advertise):
        raise ListenError("give --advertise as ws://HOST:PORT or wss://HOST:PORT, this node's own")


def _is_address(text: str) -> bool:
    with contextlib.suppress(ValueError):
        url = URL(text)
        reachable = url.host not in (None, "0.0.0.0", "::") and bool(url.port)
        return url.scheme in ("ws", "wss") and reachable and "@" not in text and not url.query
    return False
