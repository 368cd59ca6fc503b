"""The users of one server, as the store has them."""

import asyncio

from turngate.config.home import Home
from turngate.principal import Principal
from turngate.store import users
from turngate.store.sql import Database, Sql
from turngate.store.users import UserRecord


class Team:
    """Keeps a copy of the store's users, and lets them in."""

    def __init__(self, database: Database, home: Home) -> None:
        self._database = database
        self._home = home
        self._users: dict[str, UserRecord] = {}
        self._revision = 0

    def principal(self, name: str) -> Principal:
        record = self._users.get(name)
        return record.principal if record else Principal(name)

    async def admit(self, user: Principal) -> Principal:
        """Take in a user whom a host vouches for, so that every node knows them as they are."""

        async def save(db: Sql) -> None:
            known = await users.get(db, user.name) or UserRecord(user)
            await users.put(db, known._replace(principal=user))

        await self.refresh()
        if user.name not in self._users or self.principal(user.name) != user:
            await self._database.write(save)
            await self.refresh()
        await asyncio.to_thread(self._home.make_folder_of, user)
        return self.principal(user.name)

    async def refresh(self) -> None:
        since = self._revision
        for record in await self._database.read(lambda db: users.changed_since(db, since)):
            if record.revision > self._revision:
                self._revision = record.revision
                self._users[record.principal.name] = record
