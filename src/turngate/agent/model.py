"""A turn's model: requests, retries, and what a failure is called on the wire."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from msgspec.structs import asdict, replace

from turngate.config.resolved import Config
from turngate.hooks.model_requests import watched
from turngate.hooks.runner import Hooks
from turngate.protocol.turns import TokenCounts, TurnError, TurnFailure
from turngate.protocol.wire import Json, new_id
from turngate.providers.history import Entry, Message, Text, text_of
from turngate.providers.model import (
    Completed,
    Event,
    FailureKind,
    Finished,
    ModelRequest,
    ProviderError,
    ToolSpec,
)
from turngate.providers.pool import Providers
from turngate.threads.report import report
from turngate.threads.turn import ModelResponse, Turn, TurnFailedError

FIRST_DELAY, LONGEST_DELAY, LONGEST_RETRY_AFTER = 0.25, 30, 300
_RETRIED = {"unreachable", "streamCut", "rateLimited", "overloaded", "serverError"}
_NAMES: dict[FailureKind, str] = {
    "overloaded": "serverOverloaded",
    "serverError": "internalServerError",
    "unauthorized": "unauthorized",
    "quotaExceeded": "usageLimitExceeded",
    "modelNotFound": "modelNotFound",
    "contextOverflow": "contextWindowExceeded",
    "badRequest": "badRequest",
}
_NAMES_WITH_STATUS: dict[FailureKind, str] = {
    "unreachable": "httpConnectionFailed",
    "streamCut": "responseStreamDisconnected",
    "rateLimited": "responseTooManyFailedAttempts",
}


class StreamListener(Protocol):
    def on_event(self, event: Event) -> None: ...

    def reset_for_retry(self) -> None:
        """The stream failed, and the same request is sent again."""


def turn_failure(error: ProviderError) -> TurnFailedError:
    if name := _NAMES.get(error.kind):
        return TurnFailedError(str(error), name)
    info = {_NAMES_WITH_STATUS[error.kind]: {"httpStatusCode": error.status}}
    return TurnFailedError(str(error), info)


class TurnModel:
    def __init__(self, turn: Turn, config: Config, providers: Providers, hooks: Hooks) -> None:
        provider_id, self.name = turn.settings.model_provider, turn.settings.model
        if turn.kind == "review":
            self.name = config.settings.review_model or self.name
        self._providers = providers
        self._turn, self._config, self.hooks = turn, config, hooks
        self._provider, self._limits = (
            providers.get(config, provider_id),
            config.provider(provider_id),
        )

    @property
    def window(self) -> int | None:
        """Asked anew each time, since the provider's list of models may arrive in mid-turn."""
        provider_id = self._turn.settings.model_provider
        return self._providers.context_window(self._config, provider_id, self.name)

    @property
    def schema_bars_calls(self) -> bool:
        """vLLM, Ollama and llama.cpp make a grammar of an output schema, and no call fits it."""
        return self._limits.wire_api == "chat"

    def request(
        self,
        instructions: str,
        history: Sequence[Entry],
        tools: Sequence[ToolSpec] = (),
        output_schema: Json | None = None,
    ) -> ModelRequest:
        settings = self._turn.settings
        return ModelRequest(
            model=self.name,
            instructions=instructions,
            history=history,
            thread_id=self._turn.thread.id,
            turn_id=self._turn.id,
            tools=tools,
            effort=settings.effort,
            summary=settings.summary,
            verbosity=self._config.settings.model_verbosity,
            service_tier=settings.service_tier,
            output_schema=output_schema,
        )

    async def stream(
        self, request: ModelRequest, listener: StreamListener, *, aside: bool = False
    ) -> Completed:
        await self._turn.before_request()
        facts = {"kind": "aside" if aside else "sampling", "request_id": new_id()}
        for attempt in itertools.count(1):
            send = partial(self._reported_attempt, request, listener, attempt)
            try:
                completed = await watched(self.hooks, send, **facts, attempt_number=attempt)
                break
            except ProviderError as error:
                await asyncio.sleep(self._announce_retry(error, attempt))
                listener.reset_for_retry()
                if error.status is None and error.kind != "unreachable":  # it may be billed
                    await self._turn.before_request()
        usage = completed.usage
        total = usage.input_tokens + usage.output_tokens if usage else 0
        used = TokenCounts(total, **asdict(usage)) if usage else None
        self._turn.responded(
            ModelResponse(completed.response_id, self.name, used), self.window, aside=aside
        )
        return completed

    async def ask(self, instructions: str, text: str, output_schema: Json | None = None) -> str:
        """One answer on the side, which neither the clients nor the history see."""
        request = self.request(instructions, [Message("user", [Text(text)])], (), output_schema)
        await self.stream(request, answer := _Answer(), aside=True)
        return answer.text

    async def _reported_attempt(
        self, request: ModelRequest, listener: StreamListener, attempt: int
    ) -> Completed:
        reporting = report(self._turn)
        if context := reporting.request_started(self._config):
            request = replace(request, trace=context.headers())
        facts = self._limits.wire_api, attempt, context, time.time_ns()
        try:
            completed = await self._attempt(request, listener)
        except BaseException as error:
            reporting.request_ended(*facts, error)
            raise
        reporting.request_ended(*facts, completed.usage)
        return completed

    async def _attempt(self, request: ModelRequest, listener: StreamListener) -> Completed:
        completed, silent = None, True
        async with contextlib.aclosing(self._provider.stream(request)) as events:
            async for event in events:
                if isinstance(event, Completed):
                    completed = event
                else:
                    listener.on_event(event)
                    if silent:
                        silent = False
                        report(self._turn).first_output()
                    await self._turn.thread.keep_pace()
        if completed is None:
            raise ProviderError("streamCut", "The model's answer ended before it was complete.")
        return completed

    def _announce_retry(self, error: ProviderError, attempt: int) -> float:
        """How long to wait. Raises the error instead if there is to be no further attempt."""
        limits, asked = self._limits, error.retry_after or 0
        most = (
            limits.stream_max_retries if error.kind == "streamCut" else limits.request_max_retries
        )
        if error.kind not in _RETRIED or attempt > most or asked > LONGEST_RETRY_AFTER:
            raise error
        info = {"responseStreamDisconnected": {"httpStatusCode": error.status}}
        notice = TurnError(f"Reconnecting... {attempt}/{most}", info, str(error))
        self._turn.thread.notify(TurnFailure(*self._turn.ids, notice, will_retry=True))
        # A limit on requests or tokens is counted by the minute, so seconds would not outlast it.
        is_busy = error.kind in ("rateLimited", "overloaded") and error.retry_after is None
        backoff: float = min(FIRST_DELAY * 2 ** (attempt + (3 if is_busy else -1)), LONGEST_DELAY)
        return max(asked, backoff * 0.75) + random.uniform(0, backoff / 2)


class _Answer:
    text = ""

    def on_event(self, event: Event) -> None:
        if isinstance(event, Finished) and isinstance(event.entry, Message):
            self.text = text_of(event.entry.content)

    def reset_for_retry(self) -> None:
        self.text = ""
