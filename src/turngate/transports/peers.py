"""Who is at the other end of a local socket, as Linux tells it. These calls block.

A peer is let in only when it is found: a process of our user, in our PID namespace. Every
sandboxed command has a PID namespace of its own, whichever server started it, and cannot leave it.
So one that hides, by forking or by passing its descriptor on, is refused like any stranger.
A proxy that connects for a command clears its socket's mode, and does not count as its holder.
"""

import contextlib
import errno
import os
import re
import select
import socket
import struct
from collections import deque
from collections.abc import Iterator

Address = tuple[str, int]

# From linux/netlink.h, linux/sock_diag.h, linux/inet_diag.h and asm-generic/socket.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_HEADER = struct.Struct("=IHHII")
_QUERY = struct.Struct("=BBxxI4s32sIQ")
_ANSWER = struct.Struct("=xB62xII")
_ESTABLISHED = 1
_LISTEN = 10
_ALL_STATES = 2**32 - 1
_NO_COOKIE = 2**64 - 1
_SO_PEERPIDFD = 77
_CREDENTIALS = struct.Struct("=iII")


class Peers:
    """Finds the process behind an accepted socket, and says whether it may connect."""

    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=8)
        """The latest clients' process ids, which spare a search when they connect again."""

    def knowable(self, listener: socket.socket) -> bool:
        """Whether this system can tell who connects to the listener."""
        try:
            if os.readlink("/proc/self") != str(os.getpid()) or not _is_neighbour("self"):
                return False
            if listener.family == socket.AF_UNIX:
                return True
            here = listener.getsockname()[:2]
            return _tcp_socket(here, (here[0], 0))[0] == _LISTEN
        except OSError:
            return False

    def trusts(self, accepted: socket.socket) -> bool:
        try:
            if accepted.family == socket.AF_UNIX:
                return _trusts_unix(accepted)
            state, user, inode = _tcp_socket(accepted.getpeername()[:2], accepted.getsockname()[:2])
            return state == _ESTABLISHED and user == os.geteuid() and self._find_holder(inode)
        except OSError:
            return False

    def _find_holder(self, inode: int) -> bool:
        for pid in self._candidates():
            with contextlib.suppress(OSError):  # it has ended, or is not ours to look at
                if _is_neighbour(pid, holding=f"socket:[{inode}]"):
                    if pid not in self._recent:
                        self._recent.appendleft(pid)
                    return True
        return False

    def _candidates(self) -> Iterator[str]:
        yield from self._recent.copy()
        yield from filter(str.isdigit, reversed(os.listdir("/proc")))


def is_our_user(accepted: socket.socket) -> bool:
    """Whether a TCP peer runs as our user or as root, be it in a sandbox, as a browser may."""
    try:
        _, user, inode = _tcp_socket(accepted.getpeername()[:2], accepted.getsockname()[:2])
    except OSError:
        return False
    return bool(inode) and user in (os.geteuid(), 0)  # one that was closed counts as root's


def _trusts_unix(accepted: socket.socket) -> bool:
    credentials = accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, user, _ = _CREDENTIALS.unpack(credentials)
    return user == os.geteuid() and _is_neighbour(str(pid)) and not _has_ended(accepted)


def _has_ended(accepted: socket.socket) -> bool:
    """Whether the process that connected is gone, so that its id may be another's by now."""
    try:
        process = accepted.getsockopt(socket.SOL_SOCKET, _SO_PEERPIDFD)
    except OSError as error:
        return error.errno != errno.ENOPROTOOPT  # before Linux 6.5
    try:
        watch = select.poll()
        watch.register(process, select.POLLIN)
        return bool(watch.poll(0))
    finally:
        os.close(process)


def _is_neighbour(pid: str, holding: str | None = None) -> bool:
    """Whether the process is in our PID namespace, and holds that socket."""
    # Through one descriptor, so that both answers are about the same process.
    folder = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
    try:
        if holding and not _holds(folder, holding):
            return False
        with open(os.open("status", os.O_RDONLY, dir_fd=folder), "rb") as status:
            # It has one id for each level of namespaces, from ours down.
            return re.search(rb"\nNSpid:\t\d+\n", status.read()) is not None
    finally:
        os.close(folder)


def _holds(process_folder: int, link: str) -> bool:
    folder = os.open("fd", os.O_RDONLY | os.O_DIRECTORY, dir_fd=process_folder)
    try:
        for name in reversed(os.listdir(folder)):  # a new socket is most often the last
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(name, dir_fd=folder) == link:
                    status = os.stat(name, dir_fd=folder)
                    return link == f"socket:[{status.st_ino}]" and bool(status.st_mode & 0o777)
        return False
    finally:
        os.close(folder)


def _tcp_socket(local: Address, remote: Address) -> tuple[int, int, int]:
    """The state, user and inode of the socket with these addresses: one kernel table lookup."""
    family = socket.AF_INET6 if ":" in local[0] else socket.AF_INET
    ports = b"".join(port.to_bytes(2, "big") for _, port in (local, remote))
    hosts = b"".join(socket.inet_pton(family, host).ljust(16, b"\0") for host, _ in (local, remote))
    query = _QUERY.pack(family, socket.IPPROTO_TCP, _ALL_STATES, ports, hosts, 0, _NO_COOKIE)
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.connect((0, 0))  # from here on, only the kernel can write to it
        kernel.send(header + query)
        answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        raise FileNotFoundError("no such socket")
    return _ANSWER.unpack_from(answer, _HEADER.size)
