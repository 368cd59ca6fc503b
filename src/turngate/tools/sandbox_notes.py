"""The lines by which a command's report tells the model what its sandbox did."""

import re

from turngate.regex import lazy_regex

BLOCKED = lazy_regex(r"^\[sandbox] (?:Not reached: |It may have )", re.MULTILINE)
"""Finds a line that says that the sandbox stood in a command's way."""

# The kernel tells only the command of a refusal, so its own words are all that there is to go by.
_NO_ACCESS = lazy_regex("Read-only file system|Permission denied|not permitted")
_NO_ROUTE = lazy_regex("is unreachable|name resolution|not resolve|EAI_AGAIN")


def note(text: str) -> str:
    return f"\n[sandbox] {text}"


def likely_cause(output: str, *, has_hosts_network: bool) -> str:
    """A note for a sandboxed command that failed with this output, or "" if none fits."""
    if not has_hosts_network and _NO_ROUTE.search(output):
        return note("It may have stopped this connection. Only $HTTPS_PROXY leads out, so no ssh.")
    return note("It may have refused this access.") if _NO_ACCESS.search(output) else ""
