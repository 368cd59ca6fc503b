"""Pairs each tool call with an output, since every provider refuses a call without one.

Doing so for each request covers interrupts, crashes, steering in mid-call and imported histories.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

from turngate.providers.history import Entry, Message, Text, ToolCall, ToolOutput

_NO_OUTPUT = "The call was cut off before it gave a result. It may have partly taken effect."


def paired(history: Sequence[Entry]) -> list[Entry]:
    """The history with each step's outputs right behind it, in the order of its calls.

    A call without an output gets a stand-in, and an output without a call is dropped.
    """
    outputs: dict[int, ToolOutput] = {}
    unanswered: dict[str, deque[int]] = defaultdict(deque)
    for index, entry in enumerate(history):
        if type(entry) is ToolCall:
            unanswered[entry.call_id].append(index)
        elif type(entry) is ToolOutput and unanswered[entry.call_id]:
            outputs[unanswered[entry.call_id].pop()] = entry
    if not unanswered:
        return list(history)

    ordered: list[Entry] = []
    due: list[Entry] = []
    for index, entry in enumerate(history):
        if due and (
            type(entry) is ToolOutput or (type(entry) is Message and entry.role != "assistant")
        ):
            ordered += due
            due.clear()
        if type(entry) is ToolCall:
            due.append(outputs.get(index) or ToolOutput(entry.call_id, [Text(_NO_OUTPUT)], True))
        if type(entry) is not ToolOutput:
            ordered.append(entry)
    return ordered + due
