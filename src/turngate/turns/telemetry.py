"""What a turn tells telemetry. Of a failure it is only the kind: the message may quote a prompt."""

import time
from typing import Literal, NamedTuple

from turngate.config.resolved import Config
from turngate.protocol.skills import SkillMetadata
from turngate.protocol.turns import TokenCounts
from turngate.providers.history import ToolCall, ToolOutput, text_of
from turngate.providers.model import ProviderError, Usage
from turngate.telemetry.records import (
    TEXT_LIMIT,
    Attributes,
    Context,
    LogEvent,
    Measure,
    Span,
)
from turngate.telemetry.telemetry import Telemetry
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.thread import Thread

_PATHS = {"responses": "/responses", "chat": "/chat/completions", "anthropic": "/messages"}
_TOKEN_KINDS = ("total", "input", "cached_input", "output", "reasoning_output")


class TurnOrigin(NamedTuple):
    """Who started a turn: the client's name, and the span that the turn's own belongs under."""

    client: str = "unknown"
    parent: Context | bytes = b""


class TurnTelemetry:
    """Reports one turn. It does nothing for a turn that began with telemetry off."""

    def __init__(
        self, telemetry: Telemetry, thread: Thread, turn: ActiveTurn, *, origin: TurnOrigin
    ) -> None:
        self._telemetry = telemetry if telemetry.on else None
        self._turn = turn
        self._context = Context(origin.parent)
        self._started_ns = time.time_ns()
        model = turn.settings.model
        labels = {"model": model, "originator": origin.client}
        self._labels = {**labels, "session_source": thread.record.source}
        self._common = {**labels, "conversation.id": thread.id, "turn.id": turn.id, "slug": model}
        self._user = {"user.name": thread.record.owner} if thread.record.owner else {}
        self._common |= self._user
        self._tool_calls = 0
        self._has_output = False
        self._used: TokenCounts | None = None

    def conversation_starts(self) -> None:
        settings = self._turn.settings
        policy = settings.approval_policy
        facts = {
            "provider_name": settings.model_provider,
            "approval_policy": policy if isinstance(policy, str) else "granular",
            "sandbox_policy": str(settings.sandbox_policy.__struct_config__.tag),
            "reasoning_summary": settings.summary or "auto",
        }
        self._event("codex.conversation_starts", facts)
        self._measure("sum", "codex.thread.started", 1)

    def turn_ending(self) -> None:
        if not self._telemetry:
            return
        record = self._turn.record
        took = _ms_since(self._started_ns)
        self._measure("sum", "codex.conversation.turn.count", 1, status=record.status)
        self._measure("histogram", "codex.turn.e2e_duration_ms", took, status=record.status)
        self._measure("histogram", "codex.turn.tool.call", self._tool_calls)
        if self._used:
            for kind in _TOKEN_KINDS:
                tokens = getattr(self._used, f"{kind}_tokens")
                self._measure("histogram", "codex.turn.token_usage", tokens, token_type=kind)
        facts = {**self._common, "turn.kind": self._turn.profile.name, "turn.status": record.status}
        span = Span(
            name="turn",
            kind="INTERNAL",
            attributes=facts,
            context=self._context,
            started_ns=self._started_ns,
            failure="failed" if record.error else None,
        )
        self._telemetry.record(span)
        self._telemetry = None

    def used(self, tokens: TokenCounts) -> None:
        if self._telemetry:
            self._used = self._used + tokens if self._used else tokens

    def prompt(self, text: str, skills: list[SkillMetadata]) -> None:
        self._event("codex.user_prompt", {"prompt_length": len(text)}, prompt=text)
        for skill in skills:
            facts = {"skill.name": skill.name, "skill.scope": skill.scope}
            self._event("codex.skill_invocation", facts | {"skill.invocation_type": "explicit"})

    def request_started(self, config: Config) -> Context | None:
        """The trace context of a model request, if there is a trace to pass on."""
        otel = self._telemetry.tracing(config) if self._telemetry else None
        return Context(self._context, otel.tracestate) if otel else None

    def first_output(self) -> None:
        if self._telemetry and not self._has_output:
            self._has_output = True
            waited = _ms_since(self._started_ns)
            self._event("codex.turn_ttft", {"duration_ms": waited})
            self._measure("histogram", "codex.turn.ttft.duration_ms", waited)

    def request_ended(
        self,
        outcome: Usage | BaseException | None,
        *,
        wire_api: str,
        attempt: int,
        context: Context | None,
        started_ns: int,
    ) -> None:
        if not self._telemetry:
            return
        took = _ms_since(started_ns)
        path = _PATHS[wire_api]
        failure: str | None = None
        facts: dict[str, str | int] = {"endpoint": path, "attempt": attempt, "duration_ms": took}
        if isinstance(outcome, ProviderError):
            failure = facts["error.type"] = outcome.kind
            if outcome.status:
                facts["http.response.status_code"] = outcome.status
        elif isinstance(outcome, BaseException):
            failure = facts["error.type"] = type(outcome).__name__
        else:
            facts["http.response.status_code"] = 200
        self._event("codex.api_request", facts)
        self._measure("histogram", "codex.api_request.duration_ms", took, success=not failure)
        if context:
            self._telemetry.record(
                Span(
                    f"POST {path}",
                    "CLIENT",
                    {**facts, **self._user},
                    context=context,
                    started_ns=started_ns,
                    failure=failure,
                )
            )
        if not failure:
            done: dict[str, str | int] = {"event.kind": "response.completed", "duration_ms": took}
            if isinstance(outcome, Usage):
                done["input_token_count"] = outcome.input_tokens
                done["cached_token_count"] = outcome.cached_input_tokens
                done["output_token_count"] = outcome.output_tokens
            self._event("codex.sse_event", done)
            self._measure("histogram", "codex.sse_event.duration_ms", took)

    def decided(self, call_id: str, decision: str) -> None:
        self._event("codex.tool_decision", {"call_id": call_id, "decision": decision})

    def tool_ran(
        self, call: ToolCall, output: ToolOutput, *, failed: bool, started_ns: int
    ) -> None:
        if not self._telemetry:
            return
        self._tool_calls += 1
        facts: dict[str, str | int] = {"tool_name": call.name, "call_id": call.call_id}
        if call.name.startswith("mcp__"):
            facts["mcp_server"] = server = call.name.split("__")[1]
            facts["tool_namespace"] = f"mcp__{server}"
        facts |= {"success": not failed, "duration_ms": _ms_since(started_ns)}
        text = text_of(output.content)
        self._event("codex.tool_result", facts, arguments=call.arguments, output=text)
        span = Span(
            name="tool",
            kind="INTERNAL",
            attributes={**facts, **self._user},
            context=Context(self._context),
            started_ns=started_ns,
            failure="failed" if failed else None,
        )
        self._telemetry.record(span)

    def _event(self, name: str, facts: Attributes, **private: str) -> None:
        if self._telemetry:
            private = {key: text[:TEXT_LIMIT] for key, text in private.items()}
            self._telemetry.record(
                LogEvent(
                    name,
                    attributes={**self._common, **facts},
                    context=self._context,
                    private=private,
                )
            )

    def _measure(
        self, kind: Literal["sum", "histogram"], name: str, value: int, **labels: str | bool
    ) -> None:
        if self._telemetry:
            self._telemetry.record(
                Measure(kind, name, value, attributes={**self._labels, **labels})
            )


def _ms_since(started_ns: int) -> int:
    return max(0, time.time_ns() - started_ns) // 1_000_000
