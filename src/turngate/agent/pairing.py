"""Every provider refuses a call without its output, so each request is put in order here.

That one step covers interrupts, crashes, steering in mid-call and histories from elsewhere.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

from turngate.providers.history import Entry, Message, Text, ToolCall, ToolOutput

_NO_OUTPUT = "The call was cut off before it gave a result. It may have partly taken effect."


def paired(history: Sequence[Entry]) -> list[Entry]:
    """Each step's outputs right behind the step, in the order of its calls, and no other output."""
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
