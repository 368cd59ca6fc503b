"""The search with which the model finds tools that are not in its list."""

import asyncio
import contextlib
import re
from collections.abc import Sequence

import apsw
import msgspec

from turngate.protocol.wire import Json
from turngate.providers.model import ToolSpec
from turngate.providers.schemas import fitted, plainest
from turngate.threads.clipped import clip
from turngate.tools.call import ActiveCall
from turngate.tools.tool_list import ListChange, ListedTool, Room
from turngate.turns.errors import ToolError

MOST_MATCHES = 8
_MOST_WORDS = 64
_NAME_WEIGHT = 5


def finder_spec(name: str) -> ToolSpec:
    about = "Load tools that are not in your list, so that you can call them."
    query = {"type": "string", "description": "Exact tool names, or words for what you need."}
    return fitted(ToolSpec(name, about, {"properties": {"query": query}, "required": ["query"]}))


class ToolSearch(msgspec.Struct, frozen=True):
    """Answers the calls of the tool that finds others, for one request's list."""

    findable: list[ListedTool]
    listed: list[ListedTool]
    found: list[ListedTool]
    """What this turn has found, to which each search adds."""
    room: Room
    spec_chars: int
    """How much is told of a tool that fits in no list."""

    async def run(self, call: ActiveCall, arguments: Json) -> str:
        """Find the best matches, which are listed from the next request on."""
        query = arguments.get("query") or " ".join(map(str, arguments.values()))
        matches = await asyncio.to_thread(best_matches, str(query), self.findable)
        if not matches:
            raise ToolError("No tool matches. Try other words, or an exact name.")
        taken = self.room.filled([each] for each in matches)
        if not taken:
            spec = clip(msgspec.json.encode(plainest(matches[0].spec)).decode(), self.spec_chars)
            return f"Your list has no room for this tool, but you can call it: {spec}"
        if any(each not in self.listed for each in taken):
            found = taken[::-1]  # the best is the latest, and so the last to be pushed out
            self.found.extend(found)
            call.context.turn.remember(ListChange(found=found).as_entry())
        return f"You can now call: {', '.join(each.spec.name for each in taken)}"


def best_matches(query: str, tools: Sequence[ListedTool]) -> list[ListedTool]:
    """The tools that a query names, or else those that best fit its words. It blocks."""
    names = set(re.findall(r"[\w.-]+", query.casefold()))
    named = [each for each in tools if each.spec.name.casefold() in names]
    if named:
        return named
    named = [each for each in tools if each.key.casefold() in names]
    if names <= {each.key.casefold() for each in named}:
        return named[:MOST_MATCHES]
    if not (words := re.findall(r"[^\W_]+", _spaced(query))[:_MOST_WORDS]):
        return []
    with contextlib.closing(apsw.Connection(":memory:")) as index:
        index.execute("create virtual table tools using fts5(name, about, tokenize=porter)")
        rows = [(at, _spaced(each.key), _about(each)) for at, each in enumerate(tools)]
        with index:
            index.executemany("insert into tools(rowid, name, about) values (?, ?, ?)", rows)
        best = index.execute(
            "select rowid from tools where tools match ? order by bm25(tools, ?), rowid limit ?",
            (" OR ".join(f'"{word}"' for word in words), _NAME_WEIGHT, MOST_MATCHES),
        )
        return [tools[at] for (at,) in best]


def _about(tool: ListedTool) -> str:
    spec = tool.spec
    return _spaced(" ".join([tool.owner, spec.description, *spec.parameters["properties"]]))


def _spaced(text: str) -> str:
    """A text that also has the parts of its camelCase words, so `GitHub` fits either way."""
    joined = (word for word in re.findall(r"[A-Za-z]+", text) if re.search("[a-z][A-Z]", word))
    return " ".join([text, *(re.sub("(?<=[a-z])(?=[A-Z])", " ", word) for word in joined)])
