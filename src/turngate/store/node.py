"""This server as one node among others, and the leases that it holds.

Whether a lease has run out is judged on the database's clock alone. The node's own clock only makes
it give up earlier than that, so its commands have ended before another node can take a thread.
"""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

import asyncpg

from turngate.protocol.wire import new_id
from turngate.runtime import Periodic, Supervisor
from turngate.store.keys import KeyFolder
from turngate.store.pool import DatabasePool
from turngate.store.records import StoreError, already_claimed, lease_lost
from turngate.store.url import DatabaseUrl

log = logging.getLogger(__name__)
# Shares of the lease's time.
_RENEW_EVERY = 0.2
_GIVE_UP_AFTER = 0.7
_COMMANDS_END_WITHIN = 0.1


class Owner(NamedTuple):
    """The node that holds a lease, and how to reach it."""

    node: str
    address: str | None
    salt: str
    """What the token for that node is made from. It is never shown."""


class Peer(NamedTuple):
    """One node of the deployment, as the status shows it."""

    id: str
    address: str | None
    seconds_left: float
    leases: int


class Node:
    """Keeps this server's row in the database alive, and takes and returns its leases."""

    def __init__(
        self,
        url: DatabaseUrl,
        tasks: Supervisor,
        lease_seconds: float,
        *,
        keys: KeyFolder,
        on_lost: Callable[[str], None],
    ) -> None:
        self.id = new_id()
        self.salt = secrets.token_hex()
        self.lease_seconds = lease_seconds
        self.address: str | None = None
        self.pool = DatabasePool(url, self.id, keys)
        self.held: dict[str, int] = {}
        """The epoch of each lease."""
        self._on_lost = on_lost
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._to_return: set[tuple[str, int]] = set()
        self._deadline: asyncio.TimerHandle | None = None
        self._rejoin_at = 0.0
        self._renewing = asyncio.Lock()
        self._renewal: Periodic | None = None

    @property
    def is_member(self) -> bool:
        return self._deadline is not None

    @property
    def is_in_touch(self) -> bool:
        """Whether it holds its lease, and its last try to renew that went well."""
        return self.is_member and not (self._renewal and self._renewal.failure)

    async def join(self) -> int:
        """Enters this node in the database, and gives a number that no other node has."""
        await self.renew()
        period = self.lease_seconds * _RENEW_EVERY
        self._renewal = Periodic(
            "renew the node's lease", self.renew, period, owner=self._tasks, first_delay=period
        )
        Periodic(
            "clear away lapsed leases", self._sweep, period, owner=self._tasks, first_delay=period
        )
        return int((await self._fetch("SELECT nextval('node_numbers')"))[0][0])

    async def leave(self) -> None:
        """Hand all leases back. If that fails, they run out."""
        await self._tasks.stop()
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
            self.held = {}
            with contextlib.suppress(StoreError):
                await self._fetch(_LEAVE, self.id)

    async def renew(self) -> None:
        async with self._renewing:
            before = self._deadline
            if self._loop.time() < self._rejoin_at:
                return
            async with self.pool.connection(urgent=True) as connection:
                sent = self._loop.time()  # not earlier: a migration may take longer than a lease
                if before:
                    renewed = await connection.fetchval(
                        _RENEW, self.id, self.address, self.lease_seconds
                    )
                else:
                    await connection.execute(_LEAVE, self.id)
                    renewed = await connection.fetchval(
                        _JOIN, self.id, self.address, self.lease_seconds, self.salt
                    )
            if self._deadline is not before:  # the answer came too late
                return
            if not renewed:
                self._lapse()
                return
            if before:
                before.cancel()
            give_up_at = sent + self.lease_seconds * _GIVE_UP_AFTER
            self._deadline = self._loop.call_at(give_up_at, self._lapse)

    async def take(self, connection: asyncpg.Connection, name: str) -> None:
        epoch = self.is_member and await connection.fetchval(_TAKE, name, self.id)
        if not self.is_member:
            raise StoreError(f"this node is out of touch with {self.pool.url.shown}; retry shortly")
        if not epoch:
            raise already_claimed(name)
        self.held[name] = epoch

    async def fence(self, connection: asyncpg.Connection, name: str, epoch: int) -> None:
        """Keep the lease from changing hands until this transaction ends, or raise."""
        if self.held.get(name) != epoch or not await connection.fetchval(_FENCE, name, epoch):
            self.forfeit(name, epoch)
            raise lease_lost(name)

    def forfeit(self, name: str, epoch: int | None) -> None:
        if epoch and self.held.get(name) == epoch:
            self._to_return.add((name, self.held.pop(name)))
            self._on_lost(name)

    async def release(self, name: str) -> None:
        """Hands a lease back. If the database is away, that happens when it returns."""
        if epoch := self.held.pop(name, None):
            self._to_return.add((name, epoch))
            with contextlib.suppress(StoreError):
                await self._return((name, epoch))

    async def owner(self, name: str) -> Owner | None:
        found = await self._fetch("SELECT node, address, salt FROM owners WHERE name = $1", name)
        return Owner._make(found[0]) if found else None

    async def busy(self, thread_ids: Sequence[str]) -> dict[str, bool]:
        """Which of these threads a node holds, each with whether a turn runs in it."""
        return {row[0]: row[1] for row in await self._fetch(_BUSY, thread_ids)}

    async def peers(self) -> list[Peer]:
        return [Peer._make(row) for row in await self._fetch(_PEERS)]

    async def owners(self, limit: int) -> list[tuple[str, str, int]]:
        """The thread, node and epoch of each of the latest leases."""
        return [(row[0], row[1], row[2]) for row in await self._fetch(_OWNERS, limit)]

    def _lapse(self) -> None:
        log.warning("this node could not renew its lease, and gives up %d threads", len(self.held))
        if self._deadline:
            self._deadline.cancel()
        self._rejoin_at = self._loop.time() + self.lease_seconds * _COMMANDS_END_WITHIN
        lost = self.held
        self.held = {}
        self._deadline = None
        self._to_return.clear()  # they go with the node's row
        self.pool.cut_off()
        for name in lost:
            self._on_lost(name)

    async def _sweep(self) -> str | None:
        if not self.is_member:
            return "waits for the database"
        # Urgent, since every other connection may be waiting for a lapsed node's lock.
        async with self.pool.connection(urgent=True) as connection:
            if lapsed := await connection.fetch(f"SELECT id {_LAPSED}"):
                await connection.execute(_DISCONNECT, [f"turngate {row[0]}" for row in lapsed])
                await connection.execute(f"DELETE {_LAPSED}")
        for lease in list(self._to_return):
            await self._return(lease)
        return None

    async def _return(self, lease: tuple[str, int]) -> None:
        name, epoch = lease
        await self._fetch("DELETE FROM leases WHERE name = $1 AND epoch = $2", name, epoch)
        self._to_return.discard(lease)

    async def _fetch(self, sql: str, *values: object) -> list[asyncpg.Record]:
        async with self.pool.connection() as connection:
            return await connection.fetch(sql, *values)


_EXPIRY = "clock_timestamp() + make_interval(secs => $3)"
_JOIN = f"INSERT INTO nodes VALUES ($1, $2, $4, {_EXPIRY}) RETURNING true"
_RENEW = f"""
    UPDATE nodes SET address = $2, expires = {_EXPIRY}
    WHERE id = $1 AND expires > clock_timestamp() RETURNING true"""
_LAPSED = "FROM nodes WHERE expires <= clock_timestamp()"
_LEAVE = "DELETE FROM nodes WHERE id = $1"
# A holder that this statement's snapshot cannot see has only just joined, and has not lapsed.
# Nor can it see renewals while it waits for a lock, so it goes by the time of its start.
_TAKE = """
    INSERT INTO leases (name, node) VALUES ($1, $2)
    ON CONFLICT (name) DO UPDATE SET node = $2, epoch = excluded.epoch
    WHERE leases.node = $2
        OR (SELECT expires <= statement_timestamp() FROM nodes WHERE id = leases.node)
    RETURNING epoch"""
_FENCE = """
    SELECT true FROM leases JOIN nodes ON id = node
    WHERE name = $1 AND epoch = $2 AND expires > clock_timestamp() FOR UPDATE OF leases"""
# A node that was paused in a transaction would keep its locks.
_DISCONNECT = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = ANY($1) AND usename = current_user"""
_BUSY = """
    SELECT name, EXISTS (SELECT FROM turns WHERE thread_id = name AND status = 'inProgress')
    FROM owners WHERE name = ANY($1)"""
_PEERS = """
    SELECT id, address, extract(epoch FROM expires - clock_timestamp())::float8,
        (SELECT count(*) FROM leases WHERE node = id)
    FROM nodes ORDER BY id"""
_OWNERS = """
    SELECT id, node, epoch FROM owners JOIN threads ON id = owners.name
    ORDER BY epoch DESC LIMIT $1"""
