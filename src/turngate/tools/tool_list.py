"""Keeps a thread's list of tools the same while servers come and go, since a provider caches it.

The history records what was listed, so the list survives a restart, follows a fork or a revert,
and is chosen anew after a compaction.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeGuard

import msgspec

from turngate.providers.facts import ASSUMED_WINDOW, ModelFacts
from turngate.providers.history import Entry, Message
from turngate.providers.model import ToolSpec
from turngate.text import CHARS_PER_TOKEN
from turngate.tools.tool import Tool

_ASSUMED_MAX_TOOLS = 128
"""A gateway has the limit of whatever is behind it, and this is the usual one."""


class ListedTool(msgspec.Struct, frozen=True):
    """A tool as the model was told of it, with what finds it again in its group."""

    spec: ToolSpec
    owner: str
    key: str


class ToolGroup(msgspec.Struct, frozen=True):
    """The tools of one owner, such as an MCP server, by the names that it gives them."""

    owner: str
    """Whose they are, in words for the model."""
    tools: Mapping[str, Tool]
    instructions: str = ""
    stand_in: Callable[[ListedTool], Tool | None] = lambda _: None
    """What answers for a listed tool that the owner lacks for now. None if settings forbid it."""

    def listed(self) -> list[ListedTool]:
        return [ListedTool(tool.spec, self.owner, key) for key, tool in self.tools.items()]


class ListChange(msgspec.Struct, omit_defaults=True):
    """One step in the making of the list."""

    first: list[ListedTool] | None = None
    """The tools that the list began with."""
    found: list[ListedTool] = []
    refused: list[str] = []
    """The names of tools that the provider takes only in their plainest form."""

    def as_entry(self) -> Message:
        return Message("developer", [], topic="tools", tools=msgspec.Raw(msgspec.json.encode(self)))


def is_list_change(entry: Entry) -> TypeGuard[Message]:
    return type(entry) is Message and bool(entry.tools)


def recorded(history: Iterable[Entry]) -> ListChange:
    """All of a history's changes as one."""
    whole = ListChange()
    for entry in filter(is_list_change, history):
        change = msgspec.json.decode(entry.tools, type=ListChange)
        if whole.first is None:
            whole.first = change.first
        whole.found += change.found
        whole.refused += change.refused
    return whole


class Room(NamedTuple):
    """How many more tools a request may list, and in how many characters."""

    tools: int
    chars: int

    @classmethod
    def of(cls, facts: ModelFacts, *, percent: int) -> "Room":
        """The provider's limit on tools, and this share of the window."""
        chars = (facts.window or ASSUMED_WINDOW) * CHARS_PER_TOKEN * percent // 100
        # One place stays free for the provider's web search, which can be turned on in mid-thread.
        return cls((facts.max_tools or _ASSUMED_MAX_TOOLS) - 1, chars)

    @property
    def is_exceeded(self) -> bool:
        return self.tools < 0 or self.chars < 0

    def after(self, specs: Sequence[ToolSpec]) -> "Room":
        return Room(self.tools - len(specs), self.chars - len(msgspec.json.encode(specs)))

    def filled(self, batches: Iterable[Sequence[ListedTool]]) -> list[ListedTool]:
        """The tools of each batch that still fits whole, when its turn comes."""
        room = self
        taken: list[ListedTool] = []
        for batch in batches:
            if len(batch) <= room.tools:  # else it is not worth measuring
                rest = room.after([each.spec for each in batch])
                if not rest.is_exceeded:
                    room = rest
                    taken += batch
        return taken
