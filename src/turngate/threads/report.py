"""What a thread's turns tell telemetry. Failures go by kind: their messages can quote a prompt."""

import time
from typing import Any, Literal

from turngate.config.resolved import Config
from turngate.protocol.skills import SkillMetadata
from turngate.providers.history import ToolCall, ToolOutput, text_of
from turngate.providers.model import ProviderError, Usage
from turngate.rpc.call import Call
from turngate.telemetry.records import (
    TEXT_LIMIT,
    Attributes,
    Context,
    LogEvent,
    Measure,
    Span,
    request_context,
)
from turngate.telemetry.telemetry import Telemetry
from turngate.threads.turn import ModelResponse, Turn, TurnObserver

_PATHS = {"responses": "/responses", "chat": "/chat/completions", "anthropic": "/messages"}


class TurnTelemetry:
    """One for each loaded thread. It does nothing for a turn that began with telemetry off."""

    def __init__(self) -> None:
        self._telemetry: Telemetry | None = None
        self._caller: Context | bytes = b""
        self._context = Context()
        self._originator, self._announced = "unknown", False
        self._labels: Attributes = {}
        self._common: Attributes = {}
        self._started_ns = self._tool_calls = 0
        self._heard, self._used = False, dict[str, int]()

    def close(self) -> None:
        self._telemetry = None

    def caused_by(self, call: Call[Any]) -> None:
        """The next turn belongs to this request's client and trace."""
        self._caller = request_context(call.timing) if call.timing else b""
        if client := call.connection.client:
            self._originator = client.name

    def begin(self, turn: Turn, telemetry: Telemetry) -> None:
        caller, self._caller = self._caller, b""
        self._telemetry = telemetry if telemetry.on else None
        if not self._telemetry:
            return
        settings, self._context, self._started_ns = turn.settings, Context(caller), time.time_ns()
        self._tool_calls, self._heard, self._used = 0, False, {}
        labels = {"model": settings.model, "originator": self._originator}
        self._labels = {**labels, "session_source": turn.thread.record.source}
        ids = {"conversation.id": turn.thread.id, "turn.id": turn.id, "slug": settings.model}
        self._common = {**labels, **ids}
        if not self._announced:
            self._announced, policy = True, settings.approval_policy
            facts = {
                "provider_name": settings.model_provider,
                "approval_policy": policy if isinstance(policy, str) else "granular",
                "sandbox_policy": str(settings.sandbox_policy.__struct_config__.tag),
                "reasoning_summary": settings.summary or "auto",
            }
            self._event("codex.conversation_starts", facts)
            self._measure("sum", "codex.thread.started", 1)

    def end(self, turn: Turn) -> None:
        if not self._telemetry:
            return
        self._measure("sum", "codex.conversation.turn.count", 1)
        self._measure("histogram", "codex.turn.e2e_duration_ms", _ms_since(self._started_ns))
        self._measure("histogram", "codex.turn.tool.call", self._tool_calls)
        for kind, tokens in self._used.items():
            self._measure("histogram", "codex.turn.token_usage", tokens, token_type=kind)
        facts = {**self._common, "turn.kind": turn.kind, "turn.status": turn.record.status}
        failure = "failed" if turn.error else None
        span = Span("turn", "INTERNAL", facts, self._context, self._started_ns, failure)
        self._telemetry.record(span)
        self._telemetry = None

    def used(self, response: ModelResponse) -> None:
        if self._telemetry and response.used:
            for kind in ("total", "input", "cached_input", "output", "reasoning_output"):
                tokens = getattr(response.used, f"{kind}_tokens")
                self._used[kind] = self._used.get(kind, 0) + tokens

    def prompt(self, text: str, skills: list[SkillMetadata]) -> None:
        self._event("codex.user_prompt", {"prompt_length": len(text)}, prompt=text)
        for skill in skills:
            facts = {"skill.name": skill.name, "skill.scope": skill.scope}
            self._event("codex.skill_invocation", facts | {"skill.invocation_type": "explicit"})

    def request_started(self, config: Config) -> Context | None:
        """The context of a model request, if there is a trace to pass on."""
        otel = self._telemetry.tracing(config) if self._telemetry else None
        return Context(self._context, otel.tracestate) if otel else None

    def first_output(self) -> None:
        if self._telemetry and not self._heard:
            self._heard, waited = True, _ms_since(self._started_ns)
            self._event("codex.turn_ttft", {"duration_ms": waited})
            self._measure("histogram", "codex.turn.ttft.duration_ms", waited)

    def request_ended(
        self,
        wire_api: str,
        attempt: int,
        context: Context | None,
        started_ns: int,
        outcome: Usage | BaseException | None,
    ) -> None:
        if not self._telemetry:
            return
        took, path = _ms_since(started_ns), _PATHS[wire_api]
        failure: str | None = None
        facts: dict[str, str | int] = {"endpoint": path, "attempt": attempt, "duration_ms": took}
        if isinstance(outcome, ProviderError):
            failure = facts["error.type"] = outcome.kind
            facts |= {"http.response.status_code": outcome.status} if outcome.status else {}
        elif isinstance(outcome, BaseException):
            failure = facts["error.type"] = type(outcome).__name__
        else:
            facts["http.response.status_code"] = 200
        self._event("codex.api_request", facts)
        self._measure("histogram", "codex.api_request.duration_ms", took, success=not failure)
        if context:
            self._telemetry.record(
                Span(f"POST {path}", "CLIENT", facts, context, started_ns, failure)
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

    def tool_ran(self, call: ToolCall, output: ToolOutput, failed: bool, started_ns: int) -> None:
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
        context, failure = Context(self._context), "failed" if failed else None
        self._telemetry.record(Span("tool", "INTERNAL", facts, context, started_ns, failure))

    def _event(self, name: str, facts: Attributes, **private: str) -> None:
        if self._telemetry:
            private = {key: text[:TEXT_LIMIT] for key, text in private.items()}
            self._telemetry.record(
                LogEvent(name, {**self._common, **facts}, self._context, private)
            )

    def _measure(
        self, kind: Literal["sum", "histogram"], name: str, value: int, **labels: str | bool
    ) -> None:
        assert self._telemetry
        self._telemetry.record(Measure(kind, name, value, {**self._labels, **labels}))


def report(turn: Turn) -> TurnTelemetry:
    return turn.thread.resources.one(TurnTelemetry, TurnTelemetry)


class Reporter(TurnObserver):
    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry

    def turn_started(self, turn: Turn) -> None:
        report(turn).begin(turn, self._telemetry)

    def responded(self, turn: Turn, response: ModelResponse) -> None:
        report(turn).used(response)

    def turn_ending(self, turn: Turn) -> None:
        report(turn).end(turn)


def _ms_since(started_ns: int) -> int:
    return max(0, time.time_ns() - started_ns) // 1_000_000
