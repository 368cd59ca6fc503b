"""The keys that seal what may be secret in a store. They are kept in the home, a file for each."""

import base64
import contextlib
import secrets
from pathlib import Path
from typing import NamedTuple, Protocol

from turngate.disk import replace_file
from turngate.regex import lazy_regex
from turngate.store.privacy import make_folder

_KEY_ID = lazy_regex("[0-9a-f]{16}")
_SECRET = lazy_regex(rb"[\w-]{43}=")


class SealingKey(NamedTuple):
    """A Fernet key, and the name by which sealed values refer to it."""

    id: str
    secret: bytes

    @classmethod
    def new(cls) -> "SealingKey":
        return cls(secrets.token_hex(8), base64.urlsafe_b64encode(secrets.token_bytes(32)))

    def encrypt(self, clear: bytes) -> bytes:
        from cryptography.fernet import Fernet  # most stores never hold a secret

        return Fernet(self.secret).encrypt(clear)

    def decrypt(self, token: bytes) -> bytes | None:
        """What the token holds, or None if this key did not make it."""
        from cryptography.fernet import Fernet, InvalidToken

        try:
            return Fernet(self.secret).decrypt(token)
        except InvalidToken:
            return None


class Keys(Protocol):
    """The keys as a job of the store sees them."""

    async def for_sealing(self) -> SealingKey: ...

    async def find(self, key_id: str) -> SealingKey | None: ...


class KeyFolder:
    """The keys of one home. Its methods block.

    A key is never replaced, so two servers may each make one, and a lost one can be put back.
    """

    def __init__(self, state: Path) -> None:
        self._folder = state / "keys"

    def all(self) -> list[SealingKey]:
        found = (self.find(path.name) for path in sorted(self._folder.glob("*")))
        return [key for key in found if key]

    def find(self, key_id: str) -> SealingKey | None:
        with contextlib.suppress(OSError):
            if _KEY_ID.fullmatch(key_id):
                secret = _SECRET.search((self._folder / key_id).read_bytes())
                return SealingKey(key_id, secret[0]) if secret else None
        return None

    def for_sealing(self) -> SealingKey:
        """A key of this home. The first is made now, and is on disk before anything needs it."""
        if keys := self.all():
            return keys[0]
        key = SealingKey.new()
        make_folder(self._folder)
        replace_file(self._folder / key.id, key.secret + b"\n", 0o600)
        return key
