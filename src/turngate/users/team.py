"""The users of one server: who they are by now, and how much each may run at once."""

import asyncio
import weakref
from collections.abc import Sequence
from pathlib import Path

from turngate.config.home import Home
from turngate.core.threads import Threads
from turngate.principal import Principal
from turngate.protocol.errors import RpcError, overloaded
from turngate.rpc.hub import Hub
from turngate.runtime import Periodic, Supervisor
from turngate.store import users
from turngate.store.sql import Sql
from turngate.store.users import UserRecord
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.thread import Thread
from turngate.turns.lifecycle import Work

REFRESH_SECONDS = 1.0


class Team:
    """Keeps a copy of the store's users, lets them in, and stops the work of a removed one."""

    def __init__(self, threads: Threads, hub: Hub, home: Home) -> None:
        self._threads = threads
        self._database = threads.store.database
        self._hub = hub
        self._home = home
        self._users: dict[str, UserRecord] = {}
        self._names_by_token: dict[str, str] = {}
        self._revision = 0
        self._places = weakref.WeakValueDictionary[str, asyncio.Semaphore]()
        """The places for each user's turns, for as long as a turn refers to them."""
        self._unloading: set[str] = set()

    async def start(self, workers: Supervisor, servers_folders: Sequence[Path]) -> None:
        await asyncio.to_thread(self._make_workspaces, servers_folders)
        await self.refresh()
        Periodic(
            "follow the users",
            self.follow,
            REFRESH_SECONDS,
            owner=workers,
            first_delay=REFRESH_SECONDS,
        )

    def principal(self, name: str) -> Principal:
        record = self._users.get(name)
        return record.principal if record else Principal(name)

    def holder_of(self, token_sha256: str) -> Principal | None:
        name = self._names_by_token.get(token_sha256)
        return self.principal(name) if name else None

    async def admit(self, user: Principal | str) -> Principal:
        """Take in a user whom someone vouches for, so that every node knows them.

        A `Principal` replaces the rights and the budget that are on record. A name keeps them.
        """
        given = Principal(user) if isinstance(user, str) else user
        self._check_is_team(given.name)

        async def save(db: Sql) -> None:
            known = await users.get(db, given.name)
            if not known or given is user:
                await users.put(db, (known or UserRecord(given))._replace(principal=given))

        await self.refresh()
        known = self._users.get(given.name)
        if not known or (given is user and not users.is_on_record(given, known)):
            await self._database.write(save)
            await self.refresh()
        await self.prepare(given.name)
        if self._is_removed(given.name):
            raise RpcError(f"the user {given.name} has been removed", "userRemoved")
        return self.principal(given.name)

    async def prepare(self, name: str) -> None:
        """Make this node ready to work for a user, who may never have connected to it."""
        self._check_is_team(name)
        if name not in self._users:
            await self.refresh()
        await asyncio.to_thread(self._home.make_folder_of, self.principal(name))

    async def before_loading(self, owner: str) -> None:
        """Raise unless one more thread of this user's may be loaded here."""
        await self.prepare(owner)
        records = (each.record for each in self._threads.loaded.values())
        loaded = sum(each.owner == owner and not each.spawn for each in records)
        if loaded >= self._hub.limits.user_threads:
            raise overloaded("userThreads", f"{loaded} of your threads are open; leave some.")

    def supervise(self, thread: Thread, turn: ActiveTurn, work: Work) -> Work:
        """The work of a user's turn, which first waits for one of their places."""
        owner = thread.record.owner
        assert owner
        most = self._hub.limits.user_turns
        places = self._places.setdefault(owner, asyncio.Semaphore(most))

        async def work_in_a_place() -> None:
            if self._is_removed(owner):
                thread.warn(f"The user {owner} has been removed, so their threads run nothing.")
                turn.interrupt()
            elif thread.record.spawn:  # its tree has places of its own, and its parent may wait
                await work()
            else:
                if places.locked():
                    thread.warn(f"This turn waits until one of your {most} running turns ends.")
                async with places:
                    await work()

        return work_in_a_place

    async def refresh(self) -> None:
        """Take up what has changed in the store, and apply it to the open connections."""
        since = self._revision
        for record in await self._database.read(lambda db: users.changed_since(db, since)):
            if record.revision > self._revision:  # else another refresh was quicker
                self._revision = record.revision
                self._take(record)

    async def follow(self) -> None:
        """Refresh, and unload the threads of removed users, which ends all that runs in them."""
        await self.refresh()
        for thread in self._threads.loaded.values():
            if self._is_removed(thread.record.owner) and thread.id not in self._unloading:
                self._unloading.add(thread.id)
                self._threads.in_queue("unload for a removed user", self._unload, thread)

    def _make_workspaces(self, servers_folders: Sequence[Path]) -> None:
        workspaces = self._home.workspaces
        assert workspaces
        for folder in servers_folders:
            if folder.resolve().is_relative_to(workspaces):
                problem = f"{workspaces} holds the server's own {folder}, which a user could get"
                raise OSError(f"{problem}: choose a folder that is for the workspaces alone")
        workspaces.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _take(self, record: UserRecord) -> None:
        user = record.principal
        old = self._users.get(user.name) or record
        self._users[user.name] = record
        self._names_by_token.pop(old.token_sha256 or "", None)
        if record.token_sha256 and not record.removed:
            self._names_by_token[record.token_sha256] = user.name
        has_lost = old.token_sha256 != record.token_sha256 or old.principal.admin > user.admin
        for connection in self._hub.connections_of(user.name):
            connection.user = user
            if record.removed or has_lost:
                connection.expel()

    async def _unload(self, thread: Thread) -> None:
        try:
            if self._threads.loaded.get(thread.id) is thread:
                await self._threads.unload(thread)
        finally:
            self._unloading.discard(thread.id)

    def _is_removed(self, name: str | None) -> bool:
        return name in self._users and self._users[name].removed

    def _check_is_team(self, name: str) -> None:
        if not self._home.workspaces:
            problem = f"only a team's server works for the user {name}; give this one `workspaces`"
            raise RpcError(problem, "noTeam")
