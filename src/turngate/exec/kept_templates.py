"""The server's lines to the templates (guardian/template.py) that its commands have lately used."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from turngate.exec.command import Bubblewrap
from turngate.exec.guardian_client import Guardian
from turngate.network.loopback import Loopback

_MOST_COPIED_BYTES = 1 << 18

_Key = tuple[Bubblewrap, Loopback | Literal["any thread's"] | None]


class TemplateHandle(NamedTuple):
    """A template as one command has it."""

    line: socket.socket
    """For a keeper to ask on. Its user must close it."""
    drop: Callable[[], None]
    """Lets this template end, but not one that has taken its place."""


@dataclass
class _Entry:
    """The line that keeps a template, the networks that have used it, and the timer of its end."""

    line: socket.socket
    networks: set[Loopback | None] = field(default_factory=set)
    expiry: asyncio.TimerHandle | None = None


class KeptTemplates:
    """A template serves only commands that need the very same mounts, in a network that fits."""

    def __init__(self, guardian: Guardian, most: int = 8, seconds: float = 600) -> None:
        self._guardian = guardian
        self._most = most
        self._seconds = seconds
        self._entries: dict[_Key, _Entry] = {}
        """The least recently used comes first."""
        self._is_closed = False

    async def use(self, bubblewrap: Bubblewrap, loopback: Loopback | None) -> TemplateHandle:
        """The template for a command, which is started now if there is none."""
        is_shared = loopback and loopback.shares_templates
        key: _Key = bubblewrap, "any thread's" if is_shared else loopback
        if entry := self._entries.pop(key, None):
            return self._keep(key, entry, loopback)
        line, far_end = socket.socketpair()
        with far_end, contextlib.ExitStack() as on_failure:
            template = self._keep(key, _Entry(line), loopback)
            on_failure.enter_context(template.line)
            on_failure.callback(template.drop)
            await self._guardian.start_template(far_end, bubblewrap, loopback)
            on_failure.pop_all()
        return template

    def release(self, loopback: Loopback | None) -> None:
        """Drop the templates that only this loopback has used, or those in none."""
        for key, entry in [*self._entries.items()]:
            entry.networks.discard(loopback)
            if not entry.networks:
                self._drop(key, entry)

    def close(self) -> None:
        """Drop every template, and keep none from now on."""
        self._is_closed = True
        for key, entry in [*self._entries.items()]:
            self._drop(key, entry)

    def _keep(self, key: _Key, entry: _Entry, loopback: Loopback | None) -> TemplateHandle:
        """Note an entry as the latest, within the bounds. The line that this gives outlasts it."""
        drop = partial(self._drop, key, entry)
        if entry.expiry:
            entry.expiry.cancel()
        entry.expiry = asyncio.get_running_loop().call_later(self._seconds, drop)
        entry.networks.add(loopback)
        self._entries[key] = entry
        template = TemplateHandle(entry.line.dup(), drop)
        if self._is_closed or sum(map(len, key[0].files)) > _MOST_COPIED_BYTES:
            drop()
        elif len(self._entries) > self._most:
            self._drop(*next(iter(self._entries.items())))
        return template

    def _drop(self, key: _Key, entry: _Entry) -> None:
        """Let a template end. The commands that have asked it already are still served."""
        if self._entries.get(key) is entry:
            del self._entries[key]
            assert entry.expiry
            entry.expiry.cancel()
            entry.line.close()
