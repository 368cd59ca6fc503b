from typing import Any


class McpServers:
    def __init__(self, *parts: Any) -> None: ...
    async def tools(self, bench: Any) -> list[Any]:
        return []

    async def close(self) -> None: ...
