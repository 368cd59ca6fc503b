"""Text that can be sent and stored."""

import re

from turngate.regex import lazy_regex

CHARS_PER_TOKEN = 4
"""A rough figure, for limits that are given in tokens and kept in characters."""

_STRAY_BYTE = lazy_regex("[\udc80-\udcff]")


def encodable(text: object) -> str:
    """The text as UTF-8 can carry it.

    A file name's stray byte becomes U+FFFD, and any other half of a surrogate pair becomes `?`.
    """
    return _STRAY_BYTE.sub("\ufffd", str(text)).encode(errors="replace").decode()


def snake_case(name: str) -> str:
    """`inProgress` as `in_progress`."""
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


def escape_markup(text: str, *, quote: bool = True) -> str:
    """`html.escape`. Only text with markup loads that module, which holds half a MiB."""
    if not any(sign in text for sign in "&<>\"'"):
        return text
    import html

    return html.escape(text, quote)
