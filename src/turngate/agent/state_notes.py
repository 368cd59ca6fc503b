"""Keeps the model up to date on what holds for now, without changing what it has read.

A turn's state, such as the sandbox, the date and each AGENTS.md, has one note for each topic. The
history is the only record of what the model was told, so a revert, a fork or a restart needs no
bookkeeping: whatever differs from the history's last note on a topic is appended.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import TypeGuard

from turngate.agent.estimates import estimate_tokens
from turngate.providers.history import Entry, Message, Text
from turngate.tools.context import StateNote, TurnContext
from turngate.tools.tool_list import is_list_change

_STATE = "state:"
_REPLACES = "This replaces what you were told before about {}."
_ENDED = "No longer in force: {}. Disregard what you were told about it."
_shared = functools.lru_cache(32)(str)
"""Gives a recent text in place of an equal one, so that a project's threads hold it only once."""
_LONGEST_SHARED_CHARS = 1 << 18
"""A shared text outlives its threads, and a client's instructions can be as long as a message."""


def is_state_note(entry: Entry) -> TypeGuard[Message]:
    return type(entry) is Message and entry.topic is not None and entry.topic.startswith(_STATE)


def conversation(history: Iterable[Entry]) -> list[Entry]:
    """What was said and done, without the records of the state and of the list of tools."""
    return [entry for entry in history if not (is_state_note(entry) or is_list_change(entry))]


def changes(state: Mapping[str, StateNote], history: Iterable[Entry] = ()) -> list[Entry]:
    """The notes that a reader of the history lacks. Without a history, that is the whole state."""
    told = {_topic(entry): entry for entry in filter(is_state_note, history)}
    notes: list[Message] = []
    for topic, last in told.items():
        if topic not in state and last.content != (ended := [Text(_ENDED.format(topic))]):
            notes.append(Message(last.role, [*ended], topic=last.topic))
    for topic, note in state.items():
        if topic not in told or not _is_current(told[topic], state):
            heading = [Text(_REPLACES.format(topic))] if topic in told else []
            text = _shared(note.text) if len(note.text) <= _LONGEST_SHARED_CHARS else note.text
            notes.append(Message(note.role, [*heading, Text(text)], topic=_STATE + topic))
    # Only a developer's notes that precede all else can join an API's system prompt.
    notes.sort(key=lambda note: note.role != "developer")
    return [*notes]


def in_reading_order(history: Iterable[Entry], *, has_notes: bool = False) -> list[Entry]:
    """The history with its first notes at the start, and later ones ahead of their turn's prompt.

    A prompt is stored as it arrives, before its turn knows the state, but the model reads it last.
    `has_notes` says that the first notes lie before these entries.
    """
    ordered: list[Entry] = []
    said: list[Entry] = []
    for are_notes, run in itertools.groupby(history, is_state_note):
        if are_notes:
            place = len(ordered) - _since_prompt(said) if has_notes else 0
            ordered[place:place] = run
            has_notes = True
        else:
            said = [*run]
            ordered += said
    return ordered


def _since_prompt(entries: list[Entry]) -> int:
    """How far from their end the last prompt is. 0 if the model has acted since."""
    for distance, entry in enumerate(reversed(entries), 1):
        if is_prompt(entry):
            return distance
        if type(entry) is not Message or entry.role == "assistant":
            break
    return 0


def is_prompt(entry: Entry) -> TypeGuard[Message]:
    """Whether an entry holds the user's own words."""
    return type(entry) is Message and entry.role == "user" and not entry.topic


def retract(context: TurnContext, *topics: str) -> None:
    """Take the outdated notes whose topics start with these words out of the history.

    It costs the provider's cache, so it is for what a model must not read again.
    """
    rest = [
        entry
        for entry in context.turn.history
        if not (is_state_note(entry) and _topic(entry).startswith(topics))
        or _is_current(entry, context.state)
    ]
    keep_only(context, rest)


def keep_only(context: TurnContext, entries: list[Entry]) -> None:
    """Cut the history down to these of its entries, unless they are all of it."""
    if len(entries) < len(context.turn.history):
        context.thread.restart_history(context.turn.id, entries, estimate_tokens(entries))


def _topic(note: Message) -> str:
    return (note.topic or "").removeprefix(_STATE)


def _is_current(note: Message, state: Mapping[str, StateNote]) -> bool:
    current = state.get(_topic(note))
    return current is not None and note.content[-1] == Text(current.text)
