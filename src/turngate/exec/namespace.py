"""A private loopback interface, which several commands can share.

It is a network namespace that one descriptor keeps alive. No process holds it and no file names it,
so it is gone with its last command, however the server ends.
"""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import Callable, Sequence

from turngate.exec.guardian_client import Guardian
from turngate.network.loopback import Loopback, Sockets


class Namespace:
    """A network namespace, kept for as long as this is open."""

    def __init__(
        self,
        descriptor: int,
        guardian: Guardian,
        on_close: Callable[[Loopback], None],
        first_sockets: Sequence[int] = (),
        shares_templates: bool = False,
    ) -> None:
        self.shares_templates = shares_templates
        self._descriptor = descriptor
        self._first_sockets = [*first_sockets]
        """Those that were made with it, which spares the proxy an errand."""
        self._on_close = on_close
        self._guardian = guardian
        if os.path.samestat(os.fstat(descriptor), os.stat("/proc/self/ns/net")):
            self.close()
            raise OSError(errno.EINVAL, "the process has no network of its own")

    @classmethod
    async def make(
        cls, guardian: Guardian, on_close: Callable[[Loopback], None], owner: int | None = None
    ) -> "Namespace":
        """Make one that belongs to a `CommonOwner`, or else to a user namespace of its own."""
        owners = [] if owner is None else [owner]
        descriptor, *sockets = await _fetch(guardian, b"n", *owners)
        return cls(descriptor, guardian, on_close, sockets, shares_templates=bool(owners))

    def duplicate(self) -> int:
        """A descriptor of the namespace, for the caller to close. OSError after `close`."""
        return os.dup(self._descriptor)

    async def sockets(self) -> Sockets:
        """New TCP sockets inside. The guardian makes them: a process with threads cannot enter."""
        descriptors = self._first_sockets
        self._first_sockets = []
        if not descriptors:
            descriptors = await _fetch(self._guardian, b"s", self._descriptor)
        return [socket.socket(fileno=each) for each in descriptors]

    def close(self) -> None:
        while self._first_sockets:
            os.close(self._first_sockets.pop())
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
            self._on_close(self)


class CommonOwner:
    """The user namespace that owns all threads' networks, so that one template can serve them all.

    No command runs in it. Each has a user namespace of its own below, and no right over this one.
    """

    def __init__(self, guardian: Guardian) -> None:
        self._guardian = guardian
        self._descriptor: int | None = None
        self._making = asyncio.Lock()

    async def descriptor(self) -> int | None:
        """The namespace, which is made on first use. None where the system forbids that."""
        async with self._making:
            if self._descriptor is None:
                with contextlib.suppress(OSError):
                    (self._descriptor,) = await _fetch(self._guardian, b"u")
            return self._descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


async def _fetch(guardian: Guardian, errand: bytes, *arguments: int) -> list[int]:
    """The descriptors that the guardian makes on one of its errands."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs, contextlib.ExitStack() as sent:
            copies = [*map(os.dup, arguments)]  # their owners may close while the guardian is busy
            for each in copies:
                sent.callback(os.close, each)
            await guardian.send([theirs.fileno(), *copies], errand)
        await _readable(ours)
        said, descriptors, _, _ = socket.recv_fds(ours, 64, 3)
    if not descriptors:
        code = -int(said) if said.startswith(b"-") else errno.EIO
        raise OSError(code, os.strerror(code))
    for each in descriptors:
        os.set_inheritable(each, False)
    return descriptors


async def _readable(line: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(line.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(line.fileno())
