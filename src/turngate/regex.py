"""Regular expressions that are compiled on first use, as most runs use few of them."""

import re
from typing import Any, AnyStr, cast


class LazyRegex:
    """Has the attributes of the compiled pattern, and keeps each one that is asked for."""

    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, value)
        return value


def lazy_regex(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """`re.compile` for a module's constant. Call its methods: `re`'s functions do not take it."""
    return cast("re.Pattern[AnyStr]", LazyRegex(source, flags))
