"""Finds out which tool's schema a provider refuses, since that would fail every request."""

import re
from collections.abc import Collection, Sequence

from turngate.providers.model import ProviderError, ToolSpec
from turngate.providers.schemas import plainest
from turngate.regex import lazy_regex

_ABOUT_A_SCHEMA = lazy_regex(r"schema|grammar|declarations|\b(tools|functions)[.\[]\d", re.I)
_PLACE = lazy_regex(r"(?:tools\[0\]\.function_?declarations|tools|functions)[.\[](\d{1,9})", re.I)
"""Where in the list an error points. Gemini has all functions inside its first tool."""


def suspects(
    error: ProviderError, listed: Sequence[ToolSpec], among: Collection[str], *, at_once: bool
) -> set[str]:
    """The tools to try in their plainest form: those that the error points to, or else all.

    `at_once` takes all in any case, as an error names only the first of many.
    """
    said = str(error)
    if not _ABOUT_A_SCHEMA.search(said):
        return set()
    left = {spec.name for spec in listed if spec.name in among and spec != plainest(spec)}
    places = {int(place) for place in _PLACE.findall(said)}
    named = {spec.name for at, spec in enumerate(listed) if at in places}
    named.update(re.findall(r"[\w-]+", said))
    return left if at_once else left & named or left
