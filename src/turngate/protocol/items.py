"""What a user puts into a turn, and the items that a turn is made of."""

from typing import Any, Literal

import msgspec

from turngate.protocol.changes import CommandAction, FileUpdateChange
from turngate.protocol.wire import Json, Wire


class TextInput(Wire, tag="text", rename=None):
    text: str
    text_elements: list[Json] = msgspec.field(default_factory=list)


class ImageInput(Wire, tag="image"):
    url: str
    detail: str | None = None


class LocalImageInput(Wire, tag="localImage"):
    path: str
    detail: str | None = None


class SkillInput(Wire, tag="skill"):
    name: str
    path: str


class MentionInput(Wire, tag="mention"):
    name: str
    path: str


UserInput = TextInput | ImageInput | LocalImageInput | SkillInput | MentionInput
Outcome = Literal["inProgress", "completed", "failed", "declined"]


class Item(Wire):
    id: str


class UserMessage(Item, tag="userMessage"):
    content: list[UserInput]
    client_id: str | None = None


class FunctionCallOutput(Item, tag="functionCallOutput"):
    name: str
    namespace: str | None
    output: str | list[Json]


class AgentMessage(Item, tag="agentMessage"):
    text: str = ""
    phase: str | None = None


class Plan(Item, tag="plan"):
    text: str = ""


class Reasoning(Item, tag="reasoning"):
    summary: list[str] = msgspec.field(default_factory=list)
    content: list[str] = msgspec.field(default_factory=list)


class Action(Item, kw_only=True):
    """An item that can fail. One that its turn leaves unfinished has failed."""

    status: Outcome = "inProgress"


class CommandExecution(Action, tag="commandExecution"):
    command: str
    cwd: str
    command_actions: list[CommandAction]
    source: Literal["agent", "userShell", "unifiedExecStartup"] = "agent"
    process_id: str | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None


class FileChange(Action, tag="fileChange"):
    changes: list[FileUpdateChange]


class DynamicToolCall(Action, tag="dynamicToolCall"):
    tool: str
    namespace: str | None
    arguments: Any
    content_items: list[Any] | None = None
    success: bool | None = None
    duration_ms: int | None = None


class ImageView(Item, tag="imageView"):
    path: str


class EnteredReviewMode(Item, tag="enteredReviewMode"):
    review: str


class ExitedReviewMode(Item, tag="exitedReviewMode"):
    review: str


class ContextCompaction(Item, tag="contextCompaction"):
    pass
