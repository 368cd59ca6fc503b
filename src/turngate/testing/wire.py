"""What the scripted model's three APIs share: the record of a request, and the common rules."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from turngate.protocol.wire import Json
from turngate.providers.history import Entry, Message, Part, Text, ToolCall, ToolOutput, text_of
from turngate.testing.steps import (
    CallStep,
    EndStep,
    FailureStep,
    RefusalStep,
    UsageStep,
    WebSearchStep,
)

_NOTE = re.compile(r"<developer>\n(.*?)\n</developer>", re.DOTALL)


@dataclass
class RecordedRequest:
    """A request that the scripted model got, both as it was sent and decoded."""

    wire_api: str
    body: Json = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    query: Mapping[str, str] = field(repr=False)
    instructions: str = field(default="", repr=False)
    tools: list[str] = field(default_factory=list)
    search: Json | None = None
    """The provider's web search as it was offered, if it was."""
    tool_choice: str = "auto"
    history: list[Entry] = field(default_factory=list)
    """The conversation in the neutral form, so that one test can serve every API."""

    def texts(self, role: str) -> list[str]:
        """The text of each message of a role."""
        messages = [entry for entry in self.history if isinstance(entry, Message)]
        return [text_of(message.content) for message in messages if message.role == role]

    @property
    def outputs(self) -> list[str]:
        """The text of each tool output."""
        return [text_of(each.content) for each in self.history if isinstance(each, ToolOutput)]


class RejectedError(Exception):
    """A request breaks a rule for which the real API would answer 400."""


class Api:
    """One exchange on one API. Methods that return bytes give the next events of the stream."""

    name: ClassVar[str]
    call_id_pattern: ClassVar[str]
    overflow: ClassVar[RefusalStep]

    def __init__(self, issued: set[str]) -> None:
        self.issued = issued
        """Proof of the reasoning that this model has given out."""
        self.id = new_id("resp")

    def decode(self, request: RecordedRequest) -> None:
        raise NotImplementedError

    def error(self, refusal: RefusalStep) -> Json:
        kind = "invalid_request_error" if refusal.status < 500 else "server_error"
        return {"error": {"message": refusal.message, "type": kind, "code": refusal.code}}

    def start(self) -> bytes:
        raise NotImplementedError

    def open(self, kind: str) -> bytes:
        return b""

    def fragment(self, kind: str, text: str) -> bytes:
        raise NotImplementedError

    def close(self, kind: str, whole: str) -> bytes:
        return b""

    def call(self, call_id: str, step: CallStep) -> bytes:
        raise NotImplementedError

    def search(self, step: WebSearchStep) -> bytes:
        raise NotImplementedError

    def fail(self, failure: FailureStep) -> bytes:
        raise NotImplementedError

    def end(self, tokens: UsageStep, ending: EndStep) -> bytes:
        raise NotImplementedError

    def check(self, request: RecordedRequest) -> None:
        require(request.body["model"] and request.body["stream"], "model and stream must be set")
        # Codex's compaction sends `auto` without tools, which only the Responses API takes.
        is_plain = "tool_choice" not in request.body or (
            self.name == "responses" and request.tool_choice == "auto"
        )
        require(request.tools or request.search or is_plain, "tool_choice needs tools")
        require(request.history, "the conversation is empty")
        require(len(set(request.tools)) == len(request.tools), "tool names must be unique")
        calls = [entry for entry in request.history if isinstance(entry, ToolCall)]
        for name in [*request.tools, *(each.name for each in calls)]:
            require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"bad tool name {name!r}")
        for each in calls:
            require(re.fullmatch(self.call_id_pattern, each.call_id), f"bad id {each.call_id!r}")
            require(isinstance(json.loads(each.arguments), dict), "arguments must be an object")
        require(len({each.call_id for each in calls}) == len(calls), "call ids must be unique")
        _check_outputs(request.history)


def _check_outputs(history: list[Entry]) -> None:
    """Each call has one output, and the outputs of an answer's calls come together after it."""
    waiting: set[str] = set()
    answering = False
    for entry in history:
        if isinstance(entry, ToolOutput):
            require(entry.call_id in waiting, f"no call for the output {entry.call_id}")
            waiting.remove(entry.call_id)
        elif answering or (isinstance(entry, Message) and entry.role != "assistant"):
            require(not waiting, f"no output for the calls {sorted(waiting)}")
        if isinstance(entry, ToolCall):
            waiting.add(entry.call_id)
        answering = isinstance(entry, ToolOutput)
    require(not waiting, f"no output for the calls {sorted(waiting)}")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise RejectedError(problem)


def read_tool(request: RecordedRequest, name: str, schema: Json) -> None:
    is_plain = not schema.keys() & {"allOf", "anyOf", "oneOf", "enum", "not"}
    require(schema.get("type") == "object" and is_plain, f"{name} must take a plain object")
    require("properties" in schema, f"the schema of {name} has no properties")
    _check_schema(schema)
    request.tools.append(name)


def _check_schema(schema: Json | bool) -> None:
    if isinstance(schema, dict):
        require(schema.get("type") != "array" or "items" in schema, "an array needs items")
        has_names = {*map(type, schema.get("enum", ()))} == {str}
        require("type" in schema or not has_names, "an enum needs a type")
        for inner in (*schema.get("properties", {}).values(), schema.get("items", True)):
            _check_schema(inner)


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def event(kind: str, /, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def read_system(request: RecordedRequest, system: str) -> None:
    """Parts the instructions from the developer's notes that follow them."""
    request.instructions = _NOTE.sub("", system).removesuffix("\n\n" * len(_NOTE.findall(system)))
    request.history += [Message("developer", [Text(note)]) for note in _NOTE.findall(system)]


def split_messages(parts: list[Part]) -> list[Message]:
    """Undoes the merging of messages into one user message: each text starts a new one."""
    messages: list[Message] = []
    for part in parts:
        if isinstance(part, Text) and (note := _NOTE.fullmatch(part.text)):
            messages.append(Message("developer", [Text(note[1])]))
        elif isinstance(part, Text) or not messages:
            messages.append(Message("user", [part]))
        else:
            messages[-1].content.append(part)
    return messages
