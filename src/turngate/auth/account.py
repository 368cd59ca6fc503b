"""An account, and the check that every secret passes before it is kept."""

import hashlib
import re
from typing import Literal

import msgspec

from turngate.protocol.account import AccountUpdated

MAX_SECRET_CHARS = 16 << 10


class NoCredentialError(Exception):
    """The error for a credential that is missing or unusable. Its message says what to do."""


class Account(msgspec.Struct, frozen=True):
    """Who is signed in. It holds no secret."""

    mode: Literal["apikey", "chatgptAuthTokens"]
    fingerprint: str
    """A hash that differs between accounts, and stays the same when a token is refreshed."""
    account_id: str | None = None
    email: str | None = None
    plan: str | None = None


def fingerprint(text: str) -> str:
    """A hash that stands for a secret where the secret itself must not be kept."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def header_safe(value: str, what: str) -> str:
    """The value without the blanks around it, if a header can carry it. No error quotes it."""
    value = value.strip()
    if not re.fullmatch(f"[!-~]{{1,{MAX_SECRET_CHARS}}}", value):
        raise NoCredentialError(
            f"The {what} must be one word of 1 to {MAX_SECRET_CHARS} ASCII characters."
            " Copy it again, with nothing around it."
        )
    return value


def account_updated(account: Account | None) -> AccountUpdated:
    return AccountUpdated(account.mode, account.plan) if account else AccountUpdated()
