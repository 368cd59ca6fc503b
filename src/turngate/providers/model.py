"""The seam between the agent and a model: one request in, typed events out.

A provider classifies its errors and never retries. The agent decides on that.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from decimal import Decimal
from typing import Literal, Protocol

import msgspec

from turngate.config.web_search import SearchMode, SearchOptions
from turngate.protocol.wire import Json
from turngate.providers.history import Entry, Message, Reasoning, ToolCall
from turngate.providers.memo import HistoryMemo

HOST_ID = "host"
HOST_URL = "host:"
"""How the configuration names the provider of an embedding program."""


class ToolSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tool as the model is told of it. `parameters` is the JSON schema of its arguments."""

    name: str
    description: str
    parameters: Json
    grammar: str | None = None
    """A Lark grammar for its one argument, `input`, where an API takes that as plain text."""


class SearchTool(msgspec.Struct, frozen=True):
    """The provider's own web search, and how far it may go."""

    mode: SearchMode
    options: SearchOptions

    @property
    def location(self) -> Json | None:
        """The user's location as both vendors take it."""
        known = msgspec.to_builtins(self.options.location)
        return {"type": "approximate", **known} if known else None


class ModelRequest(msgspec.Struct, kw_only=True):
    """All that a provider needs for one answer, in a form that fits every API."""

    model: str
    instructions: str
    history: Sequence[Entry]
    """The conversation. Every call has its output, and a step's outputs follow its last call."""
    thread_id: str
    turn_id: str
    tools: Sequence[ToolSpec] = ()
    tool_choice: Literal["auto", "none"] = "auto"
    """With `none` the model may call no tool. The tools are still sent, which keeps the cache."""
    search: SearchTool | None = None
    """It is offered only beside `tools`."""
    effort: str | None = None
    summary: str | None = None
    verbosity: str | None = None
    service_tier: str | None = None
    output_schema: Json | None = None
    cache_key: str | None = None
    """Names the requests that share a prefix, if the thread's id does not."""
    writes_cache: bool = True
    """False if no later request will extend this one, so that caching its end would be waste."""
    trace: Mapping[str, str] = {}
    """W3C trace context, as headers."""
    memo: HistoryMemo = msgspec.field(default_factory=HistoryMemo)
    """What the built-in providers keep from one request of a thread to the next."""


class TextDelta(msgspec.Struct):
    """Fragments of the open message that arrived together. The first opens the message."""

    fragments: list[str]
    phase: str | None = None


class ReasoningDelta(msgspec.Struct):
    """Fragments of one part of the open reasoning. The first opens the reasoning."""

    fragments: list[str]
    kind: Literal["summary", "content"]
    index: int = 0


class CallStarted(msgspec.Struct):
    """A hint that the model has begun to write a call of this tool, which it may not finish."""

    name: str


class SearchStarted(msgspec.Struct):
    """The provider begins a web search. `action` is in the Responses API's form, if it is known."""

    id: str
    action: Json = {}


class SearchEnded(msgspec.Struct):
    """The provider has ended a web search. Each result has a `url` and a `title`."""

    id: str
    action: Json = {}
    results: list[Json] | None = None


class EmptyMessage(msgspec.Struct):
    """A message with no text. It is no entry, since providers refuse one in a history."""

    phase: str | None = None


class Finished(msgspec.Struct):
    """A whole entry. A message or a reasoning closes the open one of its kind, if there is one."""

    entry: Message | Reasoning | ToolCall


class Usage(msgspec.Struct):
    """One request's tokens. The input includes the cache's, and the output the reasoning's."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0


_MOST_TOKENS = 100_000_000
_MOST_SEARCHES = 1000
_MOST_USD = 1000

Stop = Literal["end", "paused", "length", "refused", "cutCall", "badCall"]


class Completed(msgspec.Struct):
    """The last event of every stream that does not raise."""

    response_id: str | None
    usage: Usage | None
    stop: Stop = "end"
    """Why the answer ended.

    `length` and `cutCall`: the limit on output cut the text, or a call. `badCall`: the provider
    rejected a call, or the model left one unfinished. Such a call is not among the events.
    `refused`: the model or a filter declined, and none of the answer's calls may run.
    `paused`: the provider broke off its searches, and goes on if it is sent the answer so far.
    """
    reason: str = ""
    """The provider's words on a refusal or a bad call."""
    cost_usd: Decimal | None = None
    """What the provider says that the request cost."""
    searches: int = 0
    """How many web searches it bills."""
    history_tokens: int | None = None
    """The history's size with this answer, if searches have made `usage` larger than that."""

    def forget_absurd_bill(self) -> None:
        """Make a bill that no one request can have unknown, since it would swamp every sum."""
        tokens = max(msgspec.structs.astuple(self.usage)) if self.usage else 0
        if tokens > _MOST_TOKENS or self.searches > _MOST_SEARCHES:
            self.usage = None
            self.history_tokens = None
            self.cost_usd = None
            self.searches = 0
        if self.cost_usd and self.cost_usd > _MOST_USD:
            self.cost_usd = None


Event = (
    TextDelta
    | ReasoningDelta
    | CallStarted
    | SearchStarted
    | SearchEnded
    | EmptyMessage
    | Finished
    | Completed
)
FailureKind = Literal[
    "unreachable",
    "streamCut",
    "rateLimited",
    "overloaded",
    "serverError",
    "unauthorized",
    "quotaExceeded",
    "modelNotFound",
    "contextOverflow",
    "badRequest",
    "badCall",
]


class ProviderError(Exception):
    """A failed request. Its message holds the provider's own words, and never a credential."""

    def __init__(
        self,
        kind: FailureKind,
        message: str,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.param: str | None = None
        """The field of the request that the provider finds fault with, if it names one."""
        self.window: int | None = None
        """The most tokens that a request may have, if an overflow's message says."""


class Provider(Protocol):
    """A source of model answers. A stream ends with `Completed` or raises `ProviderError`."""

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event, None]:
        """Answer one request as a stream of events, the last of which is `Completed`.

        Raise `ProviderError` for a failure. The agent decides by its kind whether to try again.
        """
