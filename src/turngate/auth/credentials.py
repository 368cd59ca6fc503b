"""The user's OpenAI key. Codex's `auth.json` is only ever read."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from typing import Literal

import msgspec

from turngate.config.home import Home


class NoCredentialError(Exception):
    """The message says why there is none, and what to do."""


class Account(msgspec.Struct, frozen=True):
    """Who is signed in. It holds no secret."""

    mode: Literal["apikey", "chatgptAuthTokens"]
    fingerprint: str
    """Differs between accounts, and stays the same when a token is refreshed."""
    account_id: str | None = None
    email: str | None = None


class _Stored(msgspec.Struct):
    key: str | None = msgspec.field(name="OPENAI_API_KEY", default=None)
    auth_mode: str | None = None
    tokens: object = None


class Credentials:
    def __init__(self, home: Home, environ: Mapping[str, str]) -> None:
        self._file, self._environ = home.root / "auth.json", environ
        self.on_change: list[Callable[[], None]] = []
        """Called, without waiting, once a change of account is fully applied."""

    async def account(self) -> Account | None:
        try:
            key = await self.openai_key()
        except NoCredentialError:
            return None
        return Account("apikey", hashlib.sha256(key.encode()).hexdigest())

    async def openai_key(self) -> str:
        """From the environment, else from the file as it is now."""
        if key := self._environ.get("OPENAI_API_KEY", "").strip():
            return key
        return await asyncio.to_thread(self._stored_key)

    def _stored_key(self) -> str:
        try:
            stored = msgspec.json.decode(self._file.read_text("utf-8-sig"), type=_Stored)
        except FileNotFoundError:
            stored = _Stored()
        except (OSError, UnicodeError, msgspec.DecodeError) as error:
            raise NoCredentialError(
                f"Cannot read {self._file} ({error}). Repair it, or set OPENAI_API_KEY."
            ) from None
        # A key left beside a chosen sign-in would bill an account that the user did not pick.
        if stored.auth_mode in (None, "apikey") and (key := (stored.key or "").strip()):
            return key
        if stored.tokens or stored.auth_mode not in (None, "apikey"):
            raise NoCredentialError(
                f"{self._file} holds a sign-in ({stored.auth_mode or 'chatgpt'}) that only Codex"
                " can use. Set OPENAI_API_KEY to an API key."
            )
        raise NoCredentialError("There is no OpenAI key. Set OPENAI_API_KEY.")
