"""Our credentials file, and Codex's `auth.json`, which is only ever read. All of this blocks."""

import io
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from turngate.auth.account import NoCredentialError
from turngate.config.home import Home
from turngate.config.json_file import parse_json
from turngate.config.json_places import JsonPlaces

T = TypeVar("T")
ADVICE = "Set OPENAI_API_KEY, or run `turngate login --with-api-key`."


class UnreadableLoginError(NoCredentialError):
    """A file of credentials is there but cannot be read, so no other account may stand in."""


class StoredLogin(msgspec.Struct, frozen=True):
    """The content of our credentials file: the last login or, with no key, the last logout."""

    api_key: str | None = None
    stamp: str = ""
    """A value that is new with each write, so that another process notices even a second logout."""


def encoded_login(api_key: str | None) -> bytes:
    return msgspec.json.encode(StoredLogin(api_key, os.urandom(8).hex()))


class _CodexLogin(msgspec.Struct):
    """The fields of Codex's `auth.json` that say whether its key may be used."""

    key: str | None = msgspec.field(name="OPENAI_API_KEY", default=None)
    auth_mode: str | None = None
    tokens: object = None


def login_path(home: Home) -> Path:
    return home.state / "credentials.json"


def read_login(home: Home) -> StoredLogin | None:
    return _read(login_path(home), StoredLogin)


def write_login(home: Home, api_key: str | None) -> None:
    from turngate.files.operations import write_file

    home.make_state()
    write_file(str(login_path(home)), io.BytesIO(encoded_login(api_key)), 0o600)


def read_codex_key(home: Home) -> str:
    """The API key that Codex has stored. Raises if it has none, or is signed in otherwise."""
    path = home.root / "auth.json"
    stored = _read(path, _CodexLogin) or _CodexLogin()
    # A key left beside a chosen sign-in would bill an account that the user did not pick.
    if stored.auth_mode in (None, "apikey") and (key := (stored.key or "").strip()):
        return key
    if stored.tokens or stored.auth_mode not in (None, "apikey"):
        mode = stored.auth_mode or "chatgpt"
        raise NoCredentialError(
            f"{path} holds a sign-in ({mode}) that only Codex can use. {ADVICE}"
        )
    raise NoCredentialError(f"There is no OpenAI key. {ADVICE}")


def _read(path: Path, shape: type[T]) -> T | None:
    try:
        content = path.read_bytes()
        try:
            return msgspec.convert(parse_json(content), shape)
        except msgspec.ValidationError as error:
            raise ValueError(JsonPlaces(content).explain(error)) from None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise UnreadableLoginError(f"Cannot read {path} ({error}). Remove it. {ADVICE}") from None
