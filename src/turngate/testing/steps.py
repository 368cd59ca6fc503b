"""What a scripted model can do in one answer."""

import asyncio
import json
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TextStep:
    kind: Literal["text", "thought"]
    fragments: tuple[str, ...]


@dataclass(frozen=True)
class CallStep:
    name: str
    arguments: str
    call_id: str | None


@dataclass(frozen=True)
class UsageStep:
    input: int
    output: int
    cached: int


@dataclass(frozen=True)
class RefusalStep:
    status: int
    message: str
    code: str | None = None
    retry_after: float | None = None


@dataclass(frozen=True)
class FailureStep:
    message: str
    code: str


Step = (
    TextStep
    | CallStep
    | UsageStep
    | RefusalStep
    | FailureStep
    | asyncio.Event
    | Literal["cut", "overflow", "length"]
)


def say(*fragments: str) -> Step:
    """Text, a delta for each fragment. Steps in a row, also around a pause, are one message."""
    return TextStep("text", fragments)


def think(*fragments: str) -> Step:
    return TextStep("thought", fragments)


def call(name: str, /, **arguments: object) -> Step:
    return CallStep(name, json.dumps(arguments), None)


def raw_call(name: str, arguments: str, call_id: str | None = None) -> Step:
    """A call with its arguments as written, which need not be JSON."""
    return CallStep(name, arguments, call_id)


def usage(input: int = 0, output: int = 0, cached: int = 0) -> Step:
    """`cached` is part of `input`. Without this step an answer uses 10 in and 5 out."""
    return UsageStep(input, output, cached)


def pause(until: asyncio.Event) -> Step:
    return until


def cut() -> Step:
    """Drop the connection."""
    return "cut"


def refuse(
    status: int, message: str, code: str | None = None, retry_after: float | None = None
) -> Step:
    """An HTTP error instead of a stream. Only pauses may come before it."""
    return RefusalStep(status, message, code, retry_after)


def fail(message: str, code: str = "server_error") -> Step:
    """An error in mid-stream."""
    return FailureStep(message, code)


def overflow() -> Step:
    """The API's own error for a history that is too long."""
    return "overflow"


def length_stop() -> Step:
    """End the answer as at the limit of output tokens."""
    return "length"
