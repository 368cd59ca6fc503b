"""Finds again, in a history that was read from the store, what a cut turn was working on."""

import zlib

from turngate.agent.state_notes import is_prompt
from turngate.providers.history import Entry, Message, ToolCall, text_of


def checksum(task: Entry) -> int:
    """What a task is known by. Its place would not do, since a compaction moves it."""
    text = text_of(task.content) if isinstance(task, Message) else ""
    return zlib.crc32(text.encode(errors="replace"))


def find_task(history: list[Entry], known_by: int) -> Entry:
    """The task with this checksum or, if a compaction has dropped it, the latest prompt."""
    messages = [each for each in reversed(history) if isinstance(each, Message)]
    latest = next(filter(is_prompt, messages), history[-1])
    return next((each for each in messages if checksum(each) == known_by), latest)


def latest_calls(history: list[Entry], call_ids: list[str]) -> list[ToolCall]:
    """The calls of the latest step. Earlier steps may have used the same ids."""
    calls: list[ToolCall] = []
    earlier = (each for each in reversed(history) if isinstance(each, ToolCall))
    for call_id in reversed(call_ids):
        calls.append(next(each for each in earlier if each.call_id == call_id))
    return calls[::-1]
