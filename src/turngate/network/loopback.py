"""What a thread's network needs of the private loopback interface that its commands share."""

import socket
from typing import Protocol

Sockets = list[socket.socket]


class Loopback(Protocol):
    """A network namespace whose only interface is loopback."""

    @property
    def shares_templates(self) -> bool:
        """Whether a sandbox can join it whose template was made for another such network."""

    def duplicate(self) -> int:
        """A descriptor of the namespace, for the caller to close."""

    async def sockets(self) -> Sockets:
        """New TCP sockets inside it: one for IPv4, then one for IPv6 if the system has that."""

    def close(self) -> None: ...
