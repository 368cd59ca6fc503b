"""Takes known secrets out of messages."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

from turngate.regex import lazy_regex
from turngate.secrets import is_secret_name

REDACTED = "[redacted]"
_SHORTEST_SECRET = 8
"""A shorter value would be found in ordinary words too."""
_SUSPECT_NAME = lazy_regex("KEY|TOKEN|PASS|AUTH(?!OR_)", re.IGNORECASE)
"""Too wide to withhold a variable by, but a message loses little by one redaction more."""
_USER_IN_URL = lazy_regex(r"(?<=://)[^\s/]*@")
_BEARER_TOKEN = lazy_regex(r"(?<=Bearer )[\w.~+/=-]{8,}")


def secret_words(values: Iterable[str]) -> set[str]:
    """The words of these values that are long enough to look for in a message."""
    return {word for value in values for word in value.split() if len(word) >= _SHORTEST_SECRET}


def secrets_in(variables: Mapping[str, str]) -> set[str]:
    """What `redact` should look for, of the variables whose names hint at a secret."""
    return secret_words(
        value
        for name, value in variables.items()
        if is_secret_name(name) or _SUSPECT_NAME.search(name)
    )


def redact(text: str, secrets: Iterable[str]) -> str:
    """Replace these secrets in a message, and any bearer token or URL's user."""
    text = redact_only(text, secrets)
    return _USER_IN_URL.sub(f"{REDACTED}@", _BEARER_TOKEN.sub(REDACTED, text))


def redact_only(text: str, secrets: Iterable[str]) -> str:
    """Replace these secrets in a text, URL-encoded or not, and nothing else."""
    forms = {form for secret in secrets if secret for form in (secret, unquote(secret))}
    for form in sorted(forms, key=len, reverse=True):
        text = re.sub("".join(map(_plain_or_encoded, form)), REDACTED, text)
    return text


def without_user(url: str) -> str:
    """The URL without its user name and password, either of which may be a token."""
    return re.sub(r"(?<=://)[^/\n]*@", "", url)  # unlike in a message, a space does not end it


def _plain_or_encoded(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    encoded = quote(character, safe="", errors="replace")
    return f"(?:(?i:{re.escape(encoded)})|{re.escape(character)}{'|[+]' * (character == ' ')})"
