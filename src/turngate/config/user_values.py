"""Where a team's user keeps what a server's own user keeps in files of the home."""

from collections.abc import Callable
from typing import Protocol

from turngate.principal import Principal


class UserValues(Protocol):
    """One user's secret texts by name, the same on every node. None stands for no value."""

    async def get(self, name: str) -> str | None: ...

    async def put(self, name: str, value: str | None) -> None: ...

    async def replace(
        self, name: str, expected: str | None, value: str | None, *, seconds: int | None = None
    ) -> bool:
        """Store a value, for so many `seconds` if given, unless the old one is not `expected`."""


ValuesOf = Callable[[Principal], UserValues]
