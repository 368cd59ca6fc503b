"""Makes listening sockets, and explains why one cannot be made."""

import contextlib
import errno
import ipaddress
import os
import socket
import stat
from pathlib import Path
from urllib.parse import urlsplit

from turngate.disk import locked
from turngate.transports.listener import ListenError

BACKLOG = 1024
_LOCK_SECONDS = 2
_IDLE_SECONDS = 60
_LONGEST_PATH = 107


def tcp_address(url: str) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.port is not None and url.removesuffix("/") == f"ws://{parts.netloc}":
            return ipaddress.ip_address(parts.hostname or ""), parts.port
    raise ListenError(
        f"cannot listen on {url}: give an IP address and a port, as ws://127.0.0.1:4500"
    )


def bind_tcp(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno or errno.EINVAL)
        raise ListenError(f"cannot listen on {host}, port {port}: {cause}; pick another") from None
    # Accepted sockets inherit these. Keep-alive finds a client whose machine has vanished.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _IDLE_SECONDS)
    return bound


class SocketFile:
    """A unix socket that is its user's alone. It replaces a dead server's, never a live one's."""

    def __init__(self, path: Path) -> None:
        self._path = path
        length = len(os.fsencode(path))
        if length > _LONGEST_PATH:
            raise ListenError(
                f"the socket path {path} has {length} bytes and the system allows {_LONGEST_PATH}:"
                " set CODEX_HOME to a short link to the home, or give `app-server` a shorter one"
                " with --listen unix://PATH"
            )
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Without the lock, two servers could each replace the other's socket.
            with locked(path.parent, os.O_RDONLY, seconds=_LOCK_SECONDS):
                self._remove_stale()
                self.socket.bind(str(path))
                path.chmod(0o600)  # nobody can connect before `listen`
                self.socket.listen(BACKLOG)
                self._identity = path.lstat()
        except OSError as error:
            self.socket.close()
            raise ListenError(
                f"cannot listen on {path}: {error.strerror}; name another with --listen unix://PATH"
            ) from None

    def remove(self) -> None:
        """Removes the file. Call it while the socket still listens, or a successor's could go."""
        with contextlib.suppress(OSError):
            if os.path.samestat(self._identity, self._path.lstat()):
                self._path.unlink()

    def _remove_stale(self) -> None:
        if not os.path.lexists(self._path):
            return
        if not stat.S_ISSOCK(self._path.lstat().st_mode):
            raise OSError(errno.EEXIST, "a file that is not a socket is there")
        with socket.socket(socket.AF_UNIX) as visitor:
            visitor.setblocking(False)
            if visitor.connect_ex(str(self._path)) not in (errno.ECONNREFUSED, errno.ENOENT):
                raise OSError(errno.EADDRINUSE, "another server is listening there")
        self._path.unlink(missing_ok=True)
