"""The bearer tokens that say which user a client is."""

import hashlib

from turngate.principal import Principal
from turngate.protocol.errors import RpcError
from turngate.transports.tokens import SignedTokens
from turngate.users.team import Team


def digest(token: str) -> str:
    """What the store keeps of a token. One of 256 random bits needs no slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()


class IssuedTokens:
    """Accepts the tokens of `turngate user add`. Nodes prove themselves to each other by `key`."""

    def __init__(self, team: Team, key: bytes) -> None:
        self.key = key
        self._team = team

    async def identify(self, token: str) -> Principal | bool:
        await self._team.refresh()
        if not (user := self._team.holder_of(digest(token))):
            return False
        await self._team.prepare(user.name)
        return self._team.holder_of(digest(token)) or False  # it may have been revoked meanwhile


class SubjectTokens:
    """Accepts signed tokens as the user whom their `sub` names, who need not be known yet."""

    def __init__(self, team: Team, signed: SignedTokens) -> None:
        self.key = signed.key
        self._team = team
        self._signed = signed

    async def identify(self, token: str) -> Principal | bool:
        subject = (self._signed.claims(token) or {}).get("sub")
        try:
            return isinstance(subject, str) and await self._team.admit(subject)
        except ValueError:  # it is no name
            return False
        except RpcError as error:
            if error.reason == "userRemoved":
                return False
            raise
