"""What a user puts into a turn, and the items that a turn is made of."""

from collections.abc import Callable
from typing import Any, Literal, cast

import msgspec

from turngate.protocol.changes import CommandAction, FileUpdateChange
from turngate.protocol.wire import Json, Wire


class TextInput(Wire, tag="text", rename=None):
    """Words that the user typed. `text_elements` marks spans that a client shows specially."""

    text: str
    text_elements: list[Json] = msgspec.field(default_factory=list)


class ImageInput(Wire, tag="image"):
    """An image that the user attached, as a `data:` URL or a web address."""

    url: str
    detail: str | None = None


class LocalImageInput(Wire, tag="localImage"):
    """An image that the user attached, as a path on the server's machine."""

    path: str
    detail: str | None = None


class SkillInput(Wire, tag="skill"):
    """A skill that the user chose, whose instructions the model gets with the prompt."""

    name: str
    path: str


class MentionInput(Wire, tag="mention"):
    """Something that the user pointed to by name. The model gets it as a link."""

    name: str
    path: str


UserInput = TextInput | ImageInput | LocalImageInput | SkillInput | MentionInput
Outcome = Literal["inProgress", "completed", "failed", "declined"]


class Item(Wire):
    """One thing that happens in a turn, which clients see start and complete."""

    id: str


encoded_item = cast(Callable[[bytes], Item], msgspec.Raw)
"""Stands for an item that is JSON already, in a message that is about to be encoded."""


class UserMessage(Item, tag="userMessage"):
    """What the user said. `client_id` is the id that the sending client gave it, if any."""

    content: list[UserInput]
    client_id: str | None = None


class FunctionCallOutput(Item, tag="functionCallOutput"):
    """The output of a tool outside the server, which a client gave as a turn's input."""

    name: str
    namespace: str | None
    output: str | list[Json]


class AgentMessage(Item, tag="agentMessage"):
    """Text for the user. `phase` tells commentary along the way from the final answer."""

    text: str = ""
    phase: str | None = None


class Plan(Item, tag="plan"):
    """The plan that the model proposes in plan mode, in Markdown."""

    text: str = ""


class Reasoning(Item, tag="reasoning"):
    """What the model shows of its thinking: summaries, and the text itself if it gives that."""

    summary: list[str] = msgspec.field(default_factory=list)
    content: list[str] = msgspec.field(default_factory=list)


class Action(Item, kw_only=True):
    """An item that can fail. One that its turn leaves unfinished has failed."""

    status: Outcome = "inProgress"


class CommandExecution(Action, tag="commandExecution"):
    """A shell command, with its output so far and, once it has ended, its exit code."""

    command: str
    cwd: str
    command_actions: list[CommandAction]
    source: Literal["agent", "userShell", "unifiedExecStartup"] = "agent"
    process_id: str | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None


class FileChange(Action, tag="fileChange"):
    """A patch, with the change that it makes to each file."""

    changes: list[FileUpdateChange]


class DynamicToolCall(Action, tag="dynamicToolCall"):
    """A call of a tool that a client or the host provides, with its result once it has one."""

    tool: str
    namespace: str | None
    arguments: Any
    content_items: list[Any] | None = None
    success: bool | None = None
    duration_ms: int | None = None


AgentStatus = Literal[
    "pendingInit", "running", "interrupted", "completed", "errored", "shutdown", "notFound"
]
AgentTool = Literal["spawnAgent", "wait", "sendInput", "closeAgent", "resumeAgent"]


class AgentState(Wire):
    """How a sub-agent stands. `message` is its answer, or why it failed."""

    status: AgentStatus
    message: str | None = None


class CollabAgentToolCall(Action, tag="collabAgentToolCall"):
    """A call that starts, awaits, instructs or closes sub-agents, with how they stood after it."""

    tool: AgentTool
    sender_thread_id: str
    receiver_thread_ids: list[str]
    prompt: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    agents_states: dict[str, AgentState] = msgspec.field(default_factory=dict)


class WebSearch(Item, tag="webSearch"):
    """A search that the provider made, or a page that it opened. `query` sums up `action`."""

    query: str = ""
    action: Json = msgspec.field(default_factory=lambda: {"type": "other"})
    results: list[Json] | None = None


class ImageView(Item, tag="imageView"):
    """An image file that the model has looked at."""

    path: str


class EnteredReviewMode(Item, tag="enteredReviewMode"):
    """The start of a code review. `review` says what is reviewed."""

    review: str


class ExitedReviewMode(Item, tag="exitedReviewMode"):
    """The end of a code review. `review` holds the findings."""

    review: str


class ContextCompaction(Item, tag="contextCompaction"):
    """Marks where the model's history was replaced by a summary."""
