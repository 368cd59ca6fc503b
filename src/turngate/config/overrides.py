"""`-c key=value`, as the command line gives it."""

import re
from typing import Any

from turngate.config.keys import split_key
from turngate.regex import lazy_regex

_KEY = lazy_regex(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^="'])*""", re.DOTALL)


def parse_override(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is read as TOML, or as a plain string if it is not TOML."""
    import tomllib  # only a start with -c pays for it

    match = _KEY.match(text)
    key = match[0] if match else ""
    if not text.startswith("=", len(key)):
        raise ValueError(f"invalid override {text!r}: write key=value, such as model=my-model")
    value = text[len(key) + 1 :].strip()
    key = key.strip()
    split_key(key)
    try:
        table = tomllib.loads(f"value = {value}")
    except (ValueError, RecursionError):
        return key, value
    return key, table["value"] if len(table) == 1 else value
