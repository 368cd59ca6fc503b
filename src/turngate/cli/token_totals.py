"""Adds up the tokens of the thread that `exec` runs and of its sub-agents."""

from collections import Counter
from typing import Any


class TokenTotals:
    """The latest total of each thread that has reported one."""

    def __init__(self) -> None:
        self._by_thread: dict[str, dict[str, int]] = {}

    def note(self, message: dict[str, Any]) -> None:
        if message["method"] == "thread/tokenUsage/updated":
            params = message["params"]
            self._by_thread[params["threadId"]] = params["tokenUsage"]["total"]

    def counts(self) -> Counter[str]:
        """The sums, under their names on the wire."""
        return sum(map(Counter, self._by_thread.values()), Counter())
