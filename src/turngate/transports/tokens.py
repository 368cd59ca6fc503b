"""Bearer tokens for sockets: one fixed token, or JWTs signed with a shared secret."""

import hashlib
import hmac
import re
from typing import Any, Protocol, Self

from turngate.principal import Principal

CLOCK_SKEW_SECONDS = 30
_SHORTEST_SECRET = 32


class Auth(Protocol):
    """Decides which bearer tokens let a client in."""

    key: bytes
    """A secret that all nodes with the same flags share."""

    async def identify(self, token: str) -> Principal | bool:
        """The user whose token this is. True for the server's own user, and False for nobody."""


def node_token(auth: Auth, salt: str) -> str:
    """The token with which other nodes reach one node. It takes the shared key and its salt."""
    return hmac.new(auth.key, f"turngate node {salt}".encode(), "sha256").hexdigest()


class ClientsAndNodes:
    """Accepts the clients' tokens, and also the one that other nodes use for this node."""

    def __init__(self, auth: Auth, salt: str) -> None:
        self.key = auth.key
        self._nodes = CapabilityToken.of(node_token(auth, salt))
        self._clients = auth

    async def identify(self, token: str) -> Principal | bool:
        return await self._nodes.identify(token) or await self._clients.identify(token)


class CapabilityToken:
    """Accepts one fixed token, of which it keeps only the SHA-256 digest."""

    def __init__(self, sha256: str) -> None:
        sha256 = sha256.strip()
        if not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
            raise ValueError("the digest must be 64 hexadecimal digits")
        self.key = bytes.fromhex(sha256)
        if self.key == hashlib.sha256().digest():
            raise ValueError("the token is empty: make one with `openssl rand -hex 32`")

    @classmethod
    def of(cls, token: str) -> Self:
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token must be one line of ASCII, to fit in a header")
        return cls(hashlib.sha256(token.encode()).hexdigest())

    async def identify(self, token: str) -> bool:
        return hmac.compare_digest(hashlib.sha256(token.encode()).digest(), self.key)


class SignedTokens:
    """Accepts JWTs that are signed with HS256 and a shared secret, and that have an `exp`."""

    def __init__(
        self,
        secret: str,
        *,
        issuer: str | None = None,
        audience: str | None = None,
        clock_skew: float = CLOCK_SKEW_SECONDS,
    ) -> None:
        import jwt  # slow, so only for this mode, and before the first client

        if len(secret.encode()) < _SHORTEST_SECRET:
            raise ValueError(f"the secret must have at least {_SHORTEST_SECRET} bytes")
        if clock_skew < 0:
            raise ValueError("the clock skew cannot be negative")
        if "" in (issuer, audience):
            raise ValueError("the issuer or the audience is empty: name it, or leave it out")
        self._jwt = jwt
        self.key = secret.encode()
        self._issuer = issuer
        self._audience = audience
        self._clock_skew = clock_skew

    async def identify(self, token: str) -> bool:
        return self.claims(token) is not None

    def claims(self, token: str) -> dict[str, Any] | None:
        """What a valid token says."""
        try:
            return self._jwt.decode(
                token,
                self.key,
                algorithms=["HS256"],
                issuer=self._issuer,
                audience=self._audience,
                leeway=self._clock_skew,
                options={
                    "require": ["exp"],
                    "verify_aud": self._audience is not None,
                    "verify_iat": False,
                    "verify_sub": False,
                    "verify_jti": False,
                },
            )
        except self._jwt.PyJWTError:
            return None
