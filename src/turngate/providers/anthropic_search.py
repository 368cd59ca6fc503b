"""Anthropic's web search: the tool, and which of a history's search steps the API takes back.

A search is a call and a result. They come in two responses if the model pauses or also calls one of
our tools, and only tool outputs may then lie between them.
"""

from collections.abc import Iterator, Sequence

import msgspec

from turngate.protocol.wire import Json
from turngate.providers.history import Entry, Message, SearchStep, text_of
from turngate.providers.model import SearchTool

NAME = "web_search"


def tool(search: SearchTool) -> Json:
    # Later versions filter results by running code, which not every model or account may do.
    spec: Json = {"type": "web_search_20250305", "name": NAME}
    if search.options.allowed_domains:
        spec["allowed_domains"] = search.options.allowed_domains
    if search.location:
        spec["user_location"] = search.location
    return spec


def without_broken_searches(
    history: Sequence[Entry], origin: str, *, can_search: bool
) -> Sequence[Entry]:
    """The history without half searches, except for a call that the next response will answer."""
    if SearchStep not in map(type, history):
        return history
    broken: set[int] = set()
    waiting: dict[str, int] = {}
    has_lost_result = False
    for at, entry in enumerate(history):
        if isinstance(entry, Message) and entry.role != "assistant":
            broken.update(waiting.values())
            waiting.clear()
        elif isinstance(entry, SearchStep):
            if entry.stage == "call" and entry.origin == origin:
                waiting[entry.id] = at
            elif entry.stage == "result":
                if waiting.pop(entry.id, None) is None or entry.origin != origin:
                    broken.add(at)
                    has_lost_result = True
            elif entry.stage == "citations" and has_lost_result:  # they may point into it
                broken.add(at)
    if not can_search:
        broken.update(waiting.values())
    return [entry for at, entry in enumerate(history) if at not in broken]


def is_paused(run: list[Entry]) -> bool:
    """Whether a run of the model's ends in mid-search, so that it is sent back to be continued."""
    steps = [entry for entry in run if isinstance(entry, SearchStep)]
    called = {step.id for step in steps if step.stage == "call"}
    answered = {step.id for step in steps if step.stage == "result"}
    return bool(called - answered) or isinstance(run[-1], SearchStep)


def with_citations(run: list[Entry]) -> Iterator[Entry | Json]:
    """The run with each cited message in the blocks that it came in, unless it was reworded."""
    cited: list[Json] = []
    for entry in run:
        if isinstance(entry, SearchStep) and entry.stage == "citations":
            cited = msgspec.json.decode(entry.opaque)
            continue
        written = "".join(block["text"] for block in cited)
        if cited and isinstance(entry, Message) and text_of(entry.content).startswith(written):
            yield from _without_blanks(cited)
        else:
            yield entry
        cited = []


def _without_blanks(blocks: list[Json]) -> list[Json]:
    """The API writes blank blocks between cited ones, and does not take them back."""
    kept: list[Json] = []
    for block in blocks:
        if block["text"].strip():
            kept.append(block)
        elif kept:
            kept[-1]["text"] += block["text"]
    return kept
