"""The user's OpenAI credential: a login, else `OPENAI_API_KEY`, else the key that Codex stored.

Every use reads the files anew, so what another process did takes effect and is signalled then.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from turngate.auth import files
from turngate.auth.account import Account, NoCredentialError, fingerprint, header_safe
from turngate.config.home import Home

if TYPE_CHECKING:
    from turngate.auth.chatgpt import ChatgptTokens

log = logging.getLogger(__name__)
Found = tuple[files.StoredLogin | None, str | None, NoCredentialError | None]
"""The last login or logout, the key in force, and why there is none."""


class Credentials:
    """Finds the credential in force. `announce` hears of a change that no login here made."""

    def __init__(
        self,
        home: Home,
        environ: Mapping[str, str],
        announce: Callable[[Account | None], None] = lambda _: None,
    ) -> None:
        self._home = home
        self._environ = environ
        self._announce = announce
        self.on_change: list[Callable[[], None]] = []
        """What to call, without waiting, once a change of account is fully applied."""
        self._lock = asyncio.Lock()  # or a slow read could undo the login that overtook it
        self._unstored: str | ChatgptTokens | None = None
        """What `hold` was given."""
        self._login: files.StoredLogin | None = None
        self._in_force: str | ChatgptTokens | None = None
        self._problem: NoCredentialError | None = None
        self._account: Account | None = None
        self._looked = False

    async def account(self) -> Account | None:
        async with self._lock:
            if await self._look():
                self._announce(self._account)
            return self._account

    async def exists(self) -> bool:
        """Whether the user has a credential, if only in a file that cannot be read."""
        return bool(await self.account()) or isinstance(self._problem, files.UnreadableLoginError)

    async def current(self) -> "str | ChatgptTokens":
        """The credential in force: an API key, or tokens that only the ChatGPT backend may see."""
        await self.account()
        if self._in_force is None:
            raise NoCredentialError(str(self._problem))
        return self._in_force

    async def openai_key(self) -> str:
        found = await self.current()
        if isinstance(found, str):
            return found
        raise NoCredentialError(
            "You are signed in with ChatGPT tokens, which go only to the ChatGPT backend"
            " (chatgpt_base_url). Sign in with an API key to use this address."
        )

    async def own_key(self) -> str:
        """The key for an address that this user chose, which is never one that others share."""
        return await self.openai_key()

    async def store_key(self, key: str) -> Account | None:
        return await self._store(header_safe(key, "API key"))

    async def log_out(self) -> Account | None:
        """Sign out, and return the account that remains, which is that of `OPENAI_API_KEY`."""
        return await self._store(None)

    async def hold(self, credential: "str | ChatgptTokens") -> Account | None:
        """Sign in without the disk, until the next login or logout in any process."""
        if isinstance(credential, str):
            credential = header_safe(credential, "API key")
        async with self._lock:
            await self._look()
            self._unstored = credential
            await self._look()
            return self._account

    async def _store(self, key: str | None) -> Account | None:
        async with self._lock:
            await self._look()
            await self._write(key)
            await self._look()
            return self._account

    async def _look(self) -> bool:
        """Catch up with the files. If the account has changed, signal that and return True."""
        login, key, self._problem = await self._find()
        if login != self._login:
            self._login = login
            self._unstored = None
        self._in_force = self._unstored or key
        before = self._account
        self._account = now = _account_of(self._in_force)
        is_first = not self._looked
        self._looked = True
        if is_first or (before and before.fingerprint) == (now and now.fingerprint):
            return False
        for callback in list(self.on_change):
            try:
                callback()
            except Exception:
                log.exception("a listener failed on a change of account")
        return True

    async def _write(self, key: str | None) -> None:
        await asyncio.to_thread(files.write_login, self._home, key)

    async def _find(self) -> Found:
        return await asyncio.to_thread(self._read)

    def _read(self) -> Found:
        try:
            login = files.read_login(self._home)
            stored = (login and login.api_key) or ""
            if key := stored.strip() or self._environ.get("OPENAI_API_KEY", "").strip():
                return login, key, None
            if login:
                return login, None, NoCredentialError(f"You are logged out. {files.ADVICE}")
            return None, files.read_codex_key(self._home), None
        except NoCredentialError as error:
            return None, None, error


def _account_of(credential: "str | ChatgptTokens | None") -> Account | None:
    if isinstance(credential, str):
        return Account("apikey", fingerprint(credential))
    return credential.account if credential else None
