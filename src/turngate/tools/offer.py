"""Decides which tools a request lists, and which tools a call may name.

Our own tools, and those that a client or a host has chosen, follow from the thread's settings.
Those of MCP servers can change at any time, so the list holds them as they were first recorded.
What is not listed, because it came late or does not fit, the model finds on demand.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from turngate.providers.facts import ModelFacts
from turngate.providers.model import ProviderError, ToolSpec
from turngate.providers.schemas import plainest
from turngate.threads.clipped import clip
from turngate.tools.built_in import built_in_tools
from turngate.tools.client_facing import REQUEST_USER_INPUT, UPDATE_PLAN
from turngate.tools.client_tools import client_tools
from turngate.tools.context import TurnContext
from turngate.tools.lean import lean_specs
from turngate.tools.refused_schemas import suspects
from turngate.tools.tool import Tool
from turngate.tools.tool_list import ListChange, ListedTool, Room, ToolGroup, recorded
from turngate.tools.tool_notes import findable_notes, instruction_notes
from turngate.tools.tool_search import MOST_MATCHES, ToolSearch, finder_spec
from turngate.turns.goal import GOAL_TOOLS

ToolSource = Callable[[TurnContext], Awaitable[Iterable[Tool]]]
GroupSource = Callable[[], Awaitable[Iterable[ToolGroup]]]

_FIRST_PERCENT = 10
"""The share of the window for tools that are listed unasked. Found ones may double it."""
_NOTES_PERCENT = 5
_CHOSEN = "the application"
_MOST_BLAMED = 3


class ToolOffer:
    """The tools of one turn: our own, the client's, and those of each source."""

    def __init__(
        self,
        context: TurnContext,
        facts: Callable[[], ModelFacts],
        *,
        sources: Sequence[ToolSource],
        groups: GroupSource,
    ) -> None:
        self.tools: dict[str, Tool] = {}
        """Every tool that a call may name, whether it is listed or not."""
        self.listed: list[ToolSpec] = []
        """What the next request lists."""
        self.facts = facts
        self._context = context
        self._sources = sources
        self._groups = groups
        self._outside: set[str] = set()
        """The names of the tools that are not our own."""
        self._found: list[ListedTool] = []
        """What this turn has found, which a compaction in its middle does not take away."""
        self._suspects: set[str] = set()
        """The tools that are listed in their plainest form, to see if the provider takes that."""
        self._topics: list[str] = []

    @property
    def can_act(self) -> bool:
        """Whether a tool on offer does more than talk to the user."""
        tools = (tool for name, tool in self.tools.items() if name not in GOAL_TOOLS)
        return any(tool not in (UPDATE_PLAN, REQUEST_USER_INPUT) for tool in tools)

    async def refresh(self) -> None:
        """Bring the tools, the list and the turn's notes on them up to date."""
        context = self._context
        own = {tool.spec.name: tool for tool in await built_in_tools(context)}
        chosen = await self._chosen()
        groups = list(await self._groups())
        for topic in self._topics:
            context.state.pop(topic, None)
        self.tools = own | chosen  # of two with one name, the later counts
        self._outside = set(chosen)
        specs = {name: tool.spec for name, tool in own.items()}
        if self.facts().is_small:
            specs = lean_specs(specs, context.turn.history)
        self.listed = [*(specs | {name: tool.spec for name, tool in chosen.items()}).values()]
        if not (chosen or groups):
            return
        spare = 1 + MOST_MATCHES if groups else 0
        if self._room_beside_listed(_FIRST_PERCENT, spare=spare).is_exceeded:
            groups.insert(0, ToolGroup(_CHOSEN, {k: chosen[k] for k in chosen if k not in own}))
            self.listed = [spec for spec in self.listed if spec.name in own]
        record = recorded(context.thread.history.notes)
        if groups:
            self._list_groups(groups, record)
        self._list_plainly({*record.refused, *self._suspects})

    def simplify(self, error: ProviderError) -> bool:
        """List the schemas that a provider may have refused more plainly. False if none is left."""
        at_once = len(self._suspects) >= _MOST_BLAMED
        names = suspects(error, self.listed, self._outside - self._suspects, at_once=at_once)
        self._suspects |= names
        self._list_plainly(names)
        return bool(names)

    def accepted(self) -> None:
        """Note that the provider took the list. Only now is a simplified one known to be needed."""
        if names := sorted(self._suspects):
            self._suspects = set()
            self._context.turn.remember(ListChange(refused=names).as_entry())
            self._context.thread.warn(
                "The provider refused a tool's schema, so the model gets a plainer one for:"
                f" {clip(', '.join(names), 500)}"
            )

    async def _chosen(self) -> dict[str, Tool]:
        context = self._context
        tools: list[Tool] = []
        declared = context.turn.settings.dynamic_tools
        if declared and context.active.profile.has_outside_tools:
            tools += await asyncio.to_thread(list, client_tools(declared))  # schemas can be large
        for source in self._sources:
            tools += await source(context)
        return {tool.spec.name: tool for tool in tools}

    def _room_beside_listed(self, percent: int, *, spare: int = 0) -> Room:
        """What the listed tools leave. Our own count against the limit, but not the share."""
        room = Room.of(self.facts(), percent=percent)
        outside = [spec for spec in self.listed if spec.name in self._outside]
        return Room(room.tools - len(self.listed) - spare, room.after(outside).chars)

    def _list_groups(self, groups: list[ToolGroup], record: ListChange) -> None:
        """List the tool that finds others, and the recorded tools that are allowed and fit."""
        finder = finder_spec("find_tools" if "find_tools" not in self.tools else "find_more_tools")
        self.listed.append(finder)
        room = self._room_beside_listed(2 * _FIRST_PERCENT)
        fixed = {spec.name for spec in self.listed}
        batches = [[each for each in g.listed() if each.spec.name not in fixed] for g in groups]
        findable = [each for batch in batches for each in batch]
        if record.first is None:
            first = self._room_beside_listed(_FIRST_PERCENT).filled(sorted(batches, key=len))
            self._context.turn.remember(ListChange(first, self._found).as_entry())
            record = recorded(self._context.thread.history.notes)

        by_owner = {group.owner: group for group in groups}
        for each in findable:
            self.tools.setdefault(each.spec.name, by_owner[each.owner].tools[each.key])
        allowed: dict[str, ListedTool] = {}
        for each in reversed([*(record.first or ()), *record.found]):  # the latest stay longest
            group = by_owner.get(each.owner)
            tool = group and (group.tools.get(each.key) or group.stand_in(each))
            if tool and each.spec.name not in fixed:
                self.tools.setdefault(each.spec.name, tool)
                allowed.setdefault(each.spec.name, each)
        kept = room.filled([each] for each in allowed.values())[::-1]
        self.listed += [each.spec for each in kept]
        self._outside |= self.tools.keys() - fixed

        chars = Room.of(self.facts(), percent=_NOTES_PERCENT).chars
        search = ToolSearch(findable, listed=kept, found=self._found, room=room, spec_chars=chars)
        self.tools[finder.name] = Tool(finder, search.run)
        # The notes pass over what was found, or each search would have them sent again.
        names = {each.spec.name for each in kept}
        known = {each.spec.name: each for each in record.first or () if each.spec.name in names}
        unknown = [each for each in findable if known.get(each.spec.name) != each]
        notes = instruction_notes(groups, chars) | findable_notes(finder.name, unknown, chars // 2)
        self._context.state |= notes
        self._topics = list(notes)

    def _list_plainly(self, names: set[str]) -> None:
        self.listed = [plainest(spec) if spec.name in names else spec for spec in self.listed]
