"""Sandboxes that are built ahead of their commands, since that is half of a short command's time.

A spare has never run anything, and has no stand-in yet. It serves only a command that needs the
very same sandbox, and its keeper refuses the order if a mount has changed since it was built.
"""

import asyncio
import contextlib
from typing import NamedTuple

from turngate.exec.command import Preparation
from turngate.exec.guardian_client import Guardian
from turngate.exec.process import Process
from turngate.network.loopback import Loopback

MOST_SPARES = 4
KEPT_SECONDS = 60
_MOST_COPIED_BYTES = 1 << 18


class _Entry(NamedTuple):
    """The spare that is in stock, if any, and the timer that ends it."""

    spare: Process | None
    expiry: asyncio.TimerHandle


class Spares:
    """The preparations that commands have lately had. One that came twice gets a spare."""

    def __init__(self, most: int = MOST_SPARES) -> None:
        self._most = most
        self._entries: dict[Preparation, _Entry] = {}
        """Oldest first."""
        self._closed = False

    def take(self, preparation: Preparation) -> Process | None:
        """A preparation's spare, if it has one. The caller must `start` it or `release` it."""
        if not (entry := self._entries.get(preparation)):
            return None
        self._entries[preparation] = entry._replace(spare=None)
        if entry.spare and not entry.spare.awaits_order:
            entry.spare.release()
            return None
        return entry.spare

    async def restock(self, preparation: Preparation, guardian: Guardian) -> None:
        """Note that a command has run with this preparation, and prepare for the next."""
        if (
            not preparation.bubblewrap
            or sum(map(len, preparation.bubblewrap.files)) > _MOST_COPIED_BYTES
        ):
            return
        spare = self.take(preparation)
        if not spare and preparation in self._entries:
            with contextlib.suppress(OSError):  # the next command will find out for itself
                spare = await guardian.prepare(preparation)
            if spare and preparation not in self._entries:  # it was dropped meanwhile
                spare.release()
                return
        self._drop(preparation)
        expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, self._drop, preparation)
        self._entries[preparation] = _Entry(spare, expiry)
        if self._closed or len(self._entries) > self._most:
            self._drop(next(iter(self._entries)))

    def drop_within(self, loopback: Loopback) -> None:
        """End the spares in a loopback that has been closed, which no command can use any more."""
        for preparation in [*self._entries]:
            if preparation.loopback is loopback:
                self._drop(preparation)

    def close(self) -> None:
        """End every spare, and keep none from now on."""
        self._closed = True
        for preparation in [*self._entries]:
            self._drop(preparation)

    def _drop(self, preparation: Preparation) -> None:
        if entry := self._entries.pop(preparation, None):
            entry.expiry.cancel()
            if entry.spare:
                entry.spare.release()
