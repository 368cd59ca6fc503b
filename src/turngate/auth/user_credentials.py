"""The credential of one of a team's users: their own login, or else the key that all share."""

from collections.abc import Callable

import msgspec

from turngate.auth.account import Account, NoCredentialError
from turngate.auth.credentials import Credentials, Found
from turngate.auth.files import StoredLogin, UnreadableLoginError, encoded_login
from turngate.config.home import Home
from turngate.config.user_values import UserValues
from turngate.protocol.errors import RpcError

_NAME = "login"
_ADVICE = "Sign in with an API key of your own."


class UserCredentials(Credentials):
    """Keeps a login in the store, so that it holds on every node."""

    def __init__(
        self,
        home: Home,
        shared: Credentials,
        *,
        values: UserValues,
        announce: Callable[[Account | None], None],
    ) -> None:
        super().__init__(home, {}, announce)
        self._shared = shared
        self._values = values

    async def own_key(self) -> str:
        await self.account()
        own = self._unstored or (self._login and self._login.api_key)
        if not own or not isinstance(own, str):
            raise NoCredentialError(f"The shared key goes to no address of yours. {_ADVICE}")
        return own

    async def _write(self, key: str | None) -> None:
        await self._values.put(_NAME, encoded_login(key).decode())

    async def _find(self) -> Found:
        try:
            stored = await self._values.get(_NAME)
        except RpcError as error:
            if error.reason != "configSealed":
                raise
            return None, None, UnreadableLoginError(f"{error.message}. Or sign in again.")
        login = msgspec.json.decode(stored, type=StoredLogin) if stored else None
        if login and login.api_key:
            return login, login.api_key, None
        try:
            return login, await self._shared.openai_key(), None
        except NoCredentialError:  # its message is about the admin's files
            return login, None, NoCredentialError(f"This server has no shared key. {_ADVICE}")
