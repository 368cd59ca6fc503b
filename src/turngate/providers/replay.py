"""Makes a history fit to send, whichever provider wrote it."""

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Hashable, Sequence

import msgspec

from turngate.protocol.wire import Json
from turngate.providers.history import (
    Entry,
    Image,
    Message,
    Part,
    Reasoning,
    SearchStep,
    Text,
    ToolCall,
    text_of,
)
from turngate.providers.memo import HistoryMemo, Run
from turngate.providers.recipient import Recipient

BRIDGE = "(Tool results received.)"
"""The assistant's words between a tool's message and a user's, which some templates demand."""
CONTINUE = Message("user", [Text("Continue.")])
"""The message that stands in where an API needs the user to speak first or last."""
_OPEN_RUNS = 3
"""How many of the last runs are encoded for each request, since cache marks move through them."""


def sendable(history: Sequence[Entry], origin: str) -> list[Entry]:
    """The history without blank messages, what only others can read, and reasoning to no end."""
    kept: list[Entry] = []
    answered = False
    for entry in reversed(history):
        if type(entry) is Message:
            if _is_blank(entry):
                continue
            answered = entry.role == "assistant"
        elif type(entry) is Reasoning:
            if not answered or entry.origin != origin:
                continue
        elif type(entry) is SearchStep:
            if entry.origin != origin:
                continue
            answered = True
        else:
            answered = type(entry) is ToolCall
        kept.append(entry)
    kept.reverse()
    return kept


def _is_blank(message: Message) -> bool:
    parts = message.content
    return all(isinstance(each, Text) and (not each.text or each.text.isspace()) for each in parts)


def by_model(entry: Entry) -> bool:
    if type(entry) is Message:
        return entry.role == "assistant"
    return type(entry) is ToolCall or isinstance(entry, Reasoning)


def runs_of(history: Sequence[Entry], origin: str, memo: HistoryMemo) -> list[Run]:
    """The sendable history in runs, of which every other one is the model's."""

    def convert(piece: Sequence[Entry], _: object) -> list[Run]:
        return [list(run) for _, run in itertools.groupby(sendable(piece, origin), by_model)]

    return memo.runs.convert(history, convert, _ends_an_answer, form=origin)


def _ends_an_answer(before: Entry, after: Entry) -> bool:
    """Whether a run of the model's ends between two entries, whatever is left out around them."""
    return by_model(before) and not by_model(after) and _is_sent(before) and _is_sent(after)


def _is_sent(entry: Entry) -> bool:
    return not (_is_blank(entry) if type(entry) is Message else isinstance(entry, Reasoning))


def alternate(runs: list[Run]) -> tuple[list[str], list[Run]]:
    """The leading developer notes, and the other runs with the user's first and last."""
    runs = runs.copy()  # the list is the memo's
    leading = list(itertools.takewhile(_is_note, runs[0] if runs else ()))
    notes = [text_of(spoken(each)) for each in leading if isinstance(each, Message)]
    if leading:
        runs[0] = runs[0][len(leading) :] or [CONTINUE]
    if not runs or by_model(runs[0][0]):
        runs.insert(0, [CONTINUE])
    if by_model(runs[-1][0]):
        runs.append([CONTINUE])
    return notes, runs


def _is_note(entry: Entry) -> bool:
    if not isinstance(entry, Message) or entry.role != "developer":
        return False
    return not any(isinstance(part, Image) for part in entry.content)


def encode_runs(
    runs: list[Run],
    render: Callable[[int], bytes],
    memo: HistoryMemo,
    *,
    form: Hashable,
    marked: Collection[int],
) -> list[bytes]:
    """The runs, comma-separated. What `render` makes of an old one is kept while `form` lasts."""
    return memo.encoded.encode(runs, render, form, keep=min([len(runs) - _OPEN_RUNS, *marked]))


def encode_body(fields: Json, name: str, members: list[bytes], to: Recipient) -> list[bytes]:
    """A body in pieces: the fields that have a value, and the list `name` with these members."""
    given = {key: value for key, value in fields.items() if value is not None}
    head = msgspec.json.encode(to.fitted(given))
    return [b'%b,"%b":[' % (head[:-1], name.encode()), *members, b"]}"]


def spoken(message: Message) -> list[Part]:
    """A message's parts with adjacent texts joined, and tagged if they are a developer's."""
    parts: list[Part] = []
    for is_text, group in itertools.groupby(message.content, lambda part: isinstance(part, Text)):
        if not is_text:
            parts += group
        elif (text := "\n".join(part.text for part in group if isinstance(part, Text))).strip():
            tagged = message.role == "developer"
            parts.append(Text(f"<developer>\n{text}\n</developer>" if tagged else text))
    return parts


def parse_arguments(arguments: str) -> Json | None:
    try:
        return msgspec.json.decode(arguments, type=Json)
    except (msgspec.DecodeError, RecursionError):
        return None


def object_arguments(call: ToolCall) -> str:
    """A call's arguments as a JSON object. Anything else would fail every later request."""
    if parse_arguments(call.arguments) is not None:
        return call.arguments
    wrapped = {"invalid_arguments": call.arguments} if call.arguments.strip() else {}
    return msgspec.json.encode(wrapped).decode()


def tool_name(call: ToolCall) -> str:
    """A call's name as every API takes it back. A model can make up any name."""
    return re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "unnamed"


def new_call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


def fitting_id(call_id: str, pattern: str) -> str:
    if re.fullmatch(pattern, call_id, re.ASCII):
        return call_id
    return "call_" + hashlib.sha256(call_id.encode()).hexdigest()[:24]
