"""Bearer tokens for sockets: one fixed token, or JWTs signed with a shared secret."""

import hashlib
import hmac
import re
from typing import Protocol, Self

CLOCK_SKEW_SECONDS = 30
_SHORTEST_SECRET = 32


class Auth(Protocol):
    def accepts(self, token: str) -> bool: ...


class CapabilityToken:
    def __init__(self, sha256: str) -> None:
        if not re.fullmatch(r"[0-9a-fA-F]{64}", sha256 := sha256.strip()):
            raise ValueError("the digest must be 64 hexadecimal digits")
        self._digest = bytes.fromhex(sha256)
        if self.accepts(""):
            raise ValueError("the token is empty: make one with `openssl rand -hex 32`")

    @classmethod
    def of(cls, token: str) -> Self:
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token must be one line of ASCII, to fit in a header")
        return cls(hashlib.sha256(token.encode()).hexdigest())

    def accepts(self, token: str) -> bool:
        return hmac.compare_digest(hashlib.sha256(token.encode()).digest(), self._digest)


class SignedTokens:
    """HS256 JWTs, which must have an `exp`."""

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
        self._jwt, self._secret = jwt, secret
        self._issuer, self._audience, self._clock_skew = issuer, audience, clock_skew

    def accepts(self, token: str) -> bool:
        try:
            self._jwt.decode(
                token,
                self._secret,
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
            return False
        return True
