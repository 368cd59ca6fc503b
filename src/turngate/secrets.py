"""Says what looks like a secret, and takes secrets out of messages and files of settings."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

REDACTED = "[redacted]"
_SHORTEST_SECRET = 8
"""A shorter value would be found in ordinary words too."""

_SECRET_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|CONN(?:ECTION)?_?STR|MNEMONIC|PRIVATE_?KEY"
    r"|(?:KEY|TOKEN|(?<!BY)(?<!COM)PASS|AUTH|AUTHORIZATION|BEARER|COOKIE|CRED|DSN|JWT)S?(?![A-Z])"
    r"|(?<![A-Z])(?:PAT|PW|PSK|SALT|SAS)(?![A-Z])|(?<!^OLD)(?<=.)PWD$"
    r"|^(?:BW|OP)_SESSION|^BUNDLE_(?!BUILD__|GEM__|LOCAL__|MIRROR__)\w+__"
)
_HARMLESS_NAME = re.compile(r"MAX_?\w*TOKENS|PUBLIC_?KEY|^SIGNINGKEY$|^GIT_CONFIG_KEY_\d+$")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|-")

_USER_IN_URL = re.compile(r"(?<=://)[^\s/?#]*@")
_BEARER_TOKEN = re.compile(r"(?<=Bearer )[\w.~+/=-]{8,}")


def is_secret_name(name: str) -> bool:
    """Whether a variable or a setting of this name usually holds a secret."""
    words = _WORD_BREAK.sub("_", name).upper()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def secret_words(values: Iterable[str]) -> set[str]:
    """The words of these values that are long enough to look for in a message."""
    return {word for value in values for word in value.split() if len(word) >= _SHORTEST_SECRET}


def secrets_in(variables: Mapping[str, str]) -> set[str]:
    """What `redact` should look for, of the variables whose names say that they are secret."""
    return secret_words(value for name, value in variables.items() if is_secret_name(name))


def redact(text: str, secrets: Iterable[str]) -> str:
    """Replace these secrets in a message, URL-encoded or not, bearer tokens and URLs' users."""
    forms = {form for secret in secrets if secret for form in (secret, unquote(secret))}
    for form in sorted(forms, key=len, reverse=True):
        text = re.sub("".join(map(_plain_or_encoded, form)), REDACTED, text)
    return _USER_IN_URL.sub(f"{REDACTED}@", _BEARER_TOKEN.sub(REDACTED, text))


def without_user(url: str) -> str:
    """The URL without its user name and password, either of which may be a token."""
    return _USER_IN_URL.sub("", url)


def _plain_or_encoded(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    encoded = quote(character, safe="", errors="replace")
    return f"(?:(?i:{re.escape(encoded)})|{re.escape(character)}{'|[+]' * (character == ' ')})"
