"""The server's lines to the templates (template.py) that its commands have lately used."""

import asyncio
import contextlib
import socket
from typing import NamedTuple

from turngate.exec.command import Bubblewrap
from turngate.exec.guardian_client import Guardian
from turngate.network.loopback import Loopback

_MOST_COPIED_BYTES = 1 << 18

_Key = tuple[Bubblewrap, Loopback | None]


class _Entry(NamedTuple):
    """The line that keeps a template, and the timer that closes it."""

    line: socket.socket
    expiry: asyncio.TimerHandle


class KeptTemplates:
    """A template serves only commands that need the very same mounts, in the same network."""

    def __init__(self, guardian: Guardian, most: int = 8, seconds: float = 600) -> None:
        self._guardian = guardian
        self._most = most
        self._seconds = seconds
        self._entries: dict[_Key, _Entry] = {}
        """The least recently used comes first."""
        self._is_closed = False

    async def line_to(self, bubblewrap: Bubblewrap, loopback: Loopback | None) -> socket.socket:
        """A line for a keeper to ask on, which the caller must close."""
        key = bubblewrap, loopback
        if entry := self._entries.pop(key, None):
            entry.expiry.cancel()
            return self._keep(key, entry.line)
        line, far_end = socket.socketpair()
        with far_end, contextlib.ExitStack() as on_failure:
            copy = on_failure.enter_context(self._keep(key, line))
            on_failure.callback(self.drop, *key)
            await self._guardian.start_template(far_end, bubblewrap, loopback)
            on_failure.pop_all()
        return copy

    def drop(self, bubblewrap: Bubblewrap, loopback: Loopback | None) -> None:
        """Let a template end. The commands that have asked it already are still served."""
        if entry := self._entries.pop((bubblewrap, loopback), None):
            entry.expiry.cancel()
            entry.line.close()

    def drop_within(self, loopback: Loopback | None) -> None:
        """Drop the templates in a loopback, or those in none."""
        for bubblewrap, within in [*self._entries]:
            if within is loopback:
                self.drop(bubblewrap, within)

    def close(self) -> None:
        """Drop every template, and keep none from now on."""
        self._is_closed = True
        for key in [*self._entries]:
            self.drop(*key)

    def _keep(self, key: _Key, line: socket.socket) -> socket.socket:
        """Note a line as the latest, within the bounds. Gives a copy, which outlasts a `drop`."""
        expiry = asyncio.get_running_loop().call_later(self._seconds, self.drop, *key)
        self._entries[key] = _Entry(line, expiry)
        copy = line.dup()
        if self._is_closed or sum(map(len, key[0].files)) > _MOST_COPIED_BYTES:
            self.drop(*key)
        elif len(self._entries) > self._most:
            self.drop(*next(iter(self._entries)))
        return copy
