from collections.abc import Callable, Mapping
from typing import Any

Attributes = Mapping[str, str | int | float | bool]


class Telemetry:
    def __init__(self, *parts: Any) -> None:
        self.on_reload: list[Callable[[], None]] = []

    async def start(self) -> None: ...
    async def close(self, seconds: float) -> None: ...
    def event(self, name: str, attributes: Attributes) -> None: ...
    def count(self, name: str, value: int, attributes: Attributes) -> None: ...
    async def wants_costs(self) -> bool:
        return False
