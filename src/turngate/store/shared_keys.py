"""How nodes open each other's sealed values with nothing but the database's password in common.

A node seals with a key of its own home, and keeps a copy in the database, encrypted with that
password. A dump holds no password, so it gives away no key.
"""

import asyncio
import base64
import hashlib

import asyncpg

from turngate.store.keys import KeyFolder, SealingKey

_PUT = "INSERT INTO keys VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET wrapped = excluded.wrapped"


class NodeKeys:
    """A node's own keys, and what it has worked out from the password."""

    def __init__(self, folder: KeyFolder) -> None:
        self.folder = folder
        self.unsaved = SealingKey.new()
        """The key of a node whose home is read-only. Only its copy in the database lasts."""
        self._wrappers: dict[tuple[str, str], SealingKey] = {}

    async def wrapper(self, key_id: str, password: str) -> SealingKey:
        """The key that encrypts another. It is slow to make, so that guessing is slow."""
        if (key_id, password) not in self._wrappers:
            cost = {"n": 1 << 14, "r": 8, "p": 5, "dklen": 32}
            secret = await asyncio.to_thread(
                lambda: hashlib.scrypt(password.encode(), salt=key_id.encode(), **cost)
            )
            self._wrappers[key_id, password] = SealingKey(key_id, base64.urlsafe_b64encode(secret))
        return self._wrappers[key_id, password]


class SharedKeys:
    """The keys of all nodes, as one connection sees them."""

    def __init__(self, own: NodeKeys, connection: asyncpg.Connection) -> None:
        self._own = own
        self._connection = connection

    async def for_sealing(self) -> SealingKey:
        try:
            key = await asyncio.to_thread(self._own.folder.for_sealing)
        except OSError:
            if not self._password:
                raise
            key = self._own.unsaved
        await self._share(key)
        return key

    async def find(self, key_id: str) -> SealingKey | None:
        return await asyncio.to_thread(self._own.folder.find, key_id) or await self._shared(key_id)

    async def share_again(self) -> None:
        """Encrypts this node's shared keys anew, if the password has changed."""
        for key in await asyncio.to_thread(self._own.folder.all):
            if await self._wrapped(key.id):
                await self._share(key)

    @property
    def _password(self) -> str | None:
        """The login's password. asyncpg has no public way to tell one that ~/.pgpass gave it."""
        password: str | None = self._connection._params.password  # type: ignore[attr-defined]
        return password

    async def _share(self, key: SealingKey) -> None:
        if self._password and await self._shared(key.id) != key:
            wrapper = await self._own.wrapper(key.id, self._password)
            await self._connection.execute(_PUT, key.id, wrapper.encrypt(key.secret))

    async def _shared(self, key_id: str) -> SealingKey | None:
        wrapped = await self._wrapped(key_id)
        if not (self._password and wrapped):
            return None
        secret = (await self._own.wrapper(key_id, self._password)).decrypt(wrapped)
        return SealingKey(key_id, secret) if secret else None

    async def _wrapped(self, key_id: str) -> bytes | None:
        sql = "SELECT wrapped FROM keys WHERE id = $1"
        wrapped: bytes | None = await self._connection.fetchval(sql, key_id)
        return wrapped
