"""What one response of the model's comes to, once all that is certain has been repaired."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from turngate.agent.call_syntax import CallableTools, WrittenCall
from turngate.agent.loose_json import as_object, unfenced
from turngate.agent.written_calls import find_attempt, imitates_result
from turngate.json_shape import JsonShape
from turngate.limits import MODEL_TEXT_CHARS
from turngate.providers.history import (
    Entry,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolOutput,
    text_of,
)
from turngate.providers.model import Completed
from turngate.providers.replay import new_call_id, parse_arguments
from turngate.threads.clipped import clip
from turngate.turns.errors import TurnFailedError

NOTE_TOPIC = "correction"
"""The topic of the notes that send the model back."""
_REASON_CHARS = 1000
_MOST_VALUES = 100_000
"""In a call's arguments. Parsing many more would hold up the event loop."""


class Stumble(NamedTuple):
    """Why a response will not do."""

    problem: str
    """What happened, for the model and for the user."""
    advice: str
    """What the model is to do about it."""


NO_ANSWER = Stumble(
    "The reply had no answer and no tool call.", "Call a tool, or write your answer to the user."
)
WRITTEN_CALL = Stumble(
    "A tool call was written as text, so it did not run.",
    "To run it, make a real tool call, whole and with no other text. If it was only an example,"
    " put it in a code block and end your answer with a sentence that says so.",
)
MADE_UP_RESULT = Stumble(
    "The reply imitates the result of a tool, so it is no answer.",
    "Make the next call. If none is needed, answer in plain words from the results above.",
)
_MALFORMED_CALL = Stumble(
    "The arguments of a tool call were not one JSON object, so it did not run.",
    "Make the call again, with valid JSON.",
)
_CUT_REPLY = Stumble(
    "The reply was cut off at the limit on output.",
    "Think less, and give your whole answer again, shorter.",
)
_CUT_CALL = Stumble(
    "A tool call was cut off at the limit on output, so it did not run.",
    "Do that work in several smaller calls.",
)
_BAD_CALL = Stumble(
    "A tool call was not valid, so it did not run.",
    "Make it again, with the name of a listed tool and arguments that fit its schema.",
)


class ModelAnswer(msgspec.Struct):
    """A whole response, as the history is to keep it."""

    entries: list[Entry]
    stumble: Stumble | None = None
    refusal: str | None = None
    """The provider's reason, if the model or a filter declined."""
    shown: str | None = None
    """What clients are to see of the last message, if not all that was written."""
    misfits: bool = False
    """Whether all that is wrong is that the text does not fit the output schema."""
    is_paused: bool = False
    """Whether the provider broke off in mid-search, and goes on with the next request."""

    @property
    def calls(self) -> list[ToolCall]:
        return [entry for entry in self.entries if isinstance(entry, ToolCall)]

    @property
    def goes_on(self) -> bool:
        """Whether another request must follow, so that this is not the model's last word."""
        return bool(self.calls or self.stumble or self.is_paused)

    @property
    def has_sound_call(self) -> bool:
        return any(parse_arguments(call.arguments) is not None for call in self.calls)

    @property
    def text(self) -> str:
        """The last message that is not blank."""
        message = self._last_message()
        return text_of(message.content) if message else ""

    def with_text(self, text: str) -> "ModelAnswer":
        """The answer with other words in its last message, or without that message."""
        last = self._last_message()
        reworded = [replace(last, content=[Text(text)])] if last and text else []
        entries = [new for old in self.entries for new in (reworded if old is last else [old])]
        return replace(self, entries=entries, shown=text)

    def without_calls(self) -> "ModelAnswer":
        entries: list[Entry] = [each for each in self.entries if not isinstance(each, ToolCall)]
        return replace(self, entries=entries)

    def _last_message(self) -> Message | None:
        messages = (each for each in reversed(self.entries) if isinstance(each, Message))
        return next((each for each in messages if text_of(each.content).strip()), None)


def read_answer(
    entries: list[Entry],
    completed: Completed,
    *,
    tools: CallableTools,
    history: Sequence[Entry],
    sent_back: str,
) -> ModelAnswer:
    """Judge a response. `sent_back` is the text of the one before, if that was a stumble."""
    stop = completed.stop
    if stop == "refused":
        answer = ModelAnswer(entries, refusal=completed.reason or "It gave no reason.")
        return answer.without_calls()
    answer = ModelAnswer([_mended(e, tools) if isinstance(e, ToolCall) else e for e in entries])
    if stop == "paused":
        return replace(answer, is_paused=True)
    text = answer.text.strip() or _last_thought(entries)
    if not answer.calls and imitates_result(text) and not _is_copied(text, history):
        return replace(answer, stumble=MADE_UP_RESULT, shown="")
    attempt = None if answer.calls else find_attempt(text, tools)
    if attempt and (attempt.start or not _is_copied(text, history)):
        insists = text == sent_back  # though it was told how to mark an example
        if stop == "end" and attempt.calls and (attempt.is_certain or insists):
            answer = answer.with_text("")
            answer.entries += [_mended(_as_call(each), tools) for each in attempt.calls]
            return answer
        if insists and attempt.start and text.startswith("```", attempt.start):
            return replace(answer, stumble=_stumble_of(answer, completed))  # it is an example
        words_before = answer.text.rstrip().removesuffix(text[attempt.start :])
        answer = replace(answer, stumble=WRITTEN_CALL, shown=words_before)
    return replace(answer, stumble=_stumble_of(answer, completed))


def _stumble_of(answer: ModelAnswer, completed: Completed) -> Stumble | None:
    """What is wrong with how a response ended, or else with its calls."""
    match completed.stop:
        case "badCall":
            reason = clip(completed.reason, _REASON_CHARS)
            return _BAD_CALL._replace(problem=f"{_BAD_CALL.problem} {reason}".strip())
        case "cutCall":
            return _CUT_CALL
        case "length" if not answer.calls:
            return _CUT_CALL if answer.stumble is WRITTEN_CALL else _CUT_REPLY
    return _MALFORMED_CALL if answer.calls and not answer.has_sound_call else answer.stumble


def _mended(call: ToolCall, tools: CallableTools) -> ToolCall:
    """A call as it will run, so that hooks, approvals and the history all see the same one."""
    arguments = call.arguments
    if len(arguments) > MODEL_TEXT_CHARS:
        raise TurnFailedError(f"A call of the model's passed {MODEL_TEXT_CHARS} characters.")
    if len(arguments) > _MOST_VALUES and JsonShape(arguments.encode()).values > _MOST_VALUES:
        raise TurnFailedError(f"A call of the model's has more than {_MOST_VALUES} values.")
    if parse_arguments(arguments) is None:
        with contextlib.suppress(ValueError):
            arguments = msgspec.json.encode(as_object(arguments)).decode()
    name = tools.named(call.name) or call.name
    return replace(call, name=name, arguments=arguments)


def _as_call(written: WrittenCall) -> ToolCall:
    arguments = msgspec.json.encode(written.arguments).decode()
    return ToolCall(new_call_id(), written.name, arguments)


def _last_thought(entries: list[Entry]) -> str:
    """The last reasoning, where a call lands if the model has not ended its thinking first."""
    thoughts = [each.content or each.summary for each in entries if isinstance(each, Reasoning)]
    return "".join(next(filter(None, reversed(thoughts)), [])).strip()


def _is_copied(text: str, history: Sequence[Entry]) -> bool:
    """Whether a text repeats a prompt or a tool's output, as when a file is to be shown.

    It is compared line by line, since a tool may have put a number or a path before each line.
    """
    lines = {_squeezed(line) for line in unfenced(text).splitlines()}
    sources = [
        each
        for each in history
        if isinstance(each, ToolOutput)
        or (isinstance(each, Message) and each.role != "assistant" and each.topic != NOTE_TOPIC)
    ]
    texts = (_squeezed(text_of(each.content)) for each in sources)
    return any(all(line in source for line in lines) for source in texts)


def _squeezed(text: str) -> str:
    """A text without blanks, and without the backslashes that it has inside a JSON string."""
    return "".join(text.replace("\\", "").split())
