"""A turn's model: what is known of it, and the requests to it with their token counts."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from turngate.agent.advance import Advance
from turngate.agent.estimates import estimate_history, estimate_request, estimate_tokens
from turngate.agent.image_limits import image_limits, with_fitting_images, without_web_images
from turngate.agent.retries import announce_retry
from turngate.agent.transcript import has_images
from turngate.agent.web_search import search_tool
from turngate.config.vendors import vendor_at
from turngate.hooks.model_requests import watched
from turngate.protocol.turns import TokenCounts
from turngate.protocol.wire import Json, new_id
from turngate.providers import failures
from turngate.providers.catalog import ModelCatalog
from turngate.providers.facts import SMALLEST_WINDOW, ModelFacts
from turngate.providers.history import Entry, Message, Text, ToolCall, text_of
from turngate.providers.model import (
    HOST_ID,
    Completed,
    Event,
    Finished,
    ModelRequest,
    ProviderError,
    ToolSpec,
)
from turngate.providers.pool import Providers
from turngate.providers.recipient import WEB_SEARCH
from turngate.providers.replay import by_model
from turngate.tools.context import TurnContext


class StreamListener(Protocol):
    """Gets the events of a request, over all of its attempts."""

    def on_event(self, event: Event) -> None: ...

    def reset_for_retry(self) -> None:
        """Note that the stream has failed, and that the same request is sent again."""


class SideAnswer:
    """An answer that is not shown: the text of its last message, and how it went."""

    text = ""
    has_calls = False
    is_cut = False

    def on_event(self, event: Event) -> None:
        if isinstance(event, Finished) and isinstance(event.entry, Message):
            self.text = text_of(event.entry.content)
        elif isinstance(event, Finished) and isinstance(event.entry, ToolCall):
            self.has_calls = True

    def reset_for_retry(self) -> None:
        self.text = ""
        self.has_calls = False

    def end(self, completed: Completed) -> None:
        self.is_cut = completed.stop in ("length", "paused")
        self.has_calls |= completed.stop in ("cutCall", "badCall")
        if completed.stop == "refused":
            self.text = ""


def _unanswered(request: ModelRequest) -> list[Entry]:
    return list(itertools.takewhile(lambda entry: not by_model(entry), reversed(request.history)))


class TurnModel:
    """Sends one turn's requests to its provider, retries them, and accounts for each."""

    def __init__(self, context: TurnContext, providers: Providers, catalog: ModelCatalog) -> None:
        settings = context.turn.settings
        self.name = context.active.profile.model(settings, context.config)
        self._context = context
        self._turn = context.turn
        self._config = context.config
        self._catalog = catalog
        self._provider_id = settings.model_provider
        self._provider = providers.get(context.config, settings.model_provider)
        self._state = providers.state(context.config, settings.model_provider)
        self._provider_config = self._state.auth.provider
        self._facts: ModelFacts | None = None

    async def learn(self) -> None:
        """Find out the `facts`, before the turn's first request is built."""
        await self._catalog.learn(self._config, self._provider_id, self.name)
        self.forget_facts()

    @property
    def facts(self) -> ModelFacts:
        """What is known of the model. More may be known at the next step."""
        self._facts = self._facts or self._state.facts(self._config, self._provider_id, self.name)
        return self._facts

    def forget_facts(self) -> None:
        self._facts = None

    @property
    def window(self) -> int | None:
        return self.facts.window

    def correct_window(self, tokens: int) -> None:
        """Note a window that the server has shown, for this turn and later ones."""
        self._state.stated_windows[self.name] = tokens
        self.forget_facts()

    @property
    def largest_accepted(self) -> int:
        """The most input tokens that the server has counted for this model."""
        return self._state.largest_accepted.get(self.name, 0)

    @property
    def may_truncate(self) -> bool:
        """Whether the server may cut a long request in silence. The vendors' own refuse it."""
        return not vendor_at(self._provider_config.base_url)

    @property
    def schema_bars_calls(self) -> bool:
        """Whether an output schema rules out calls, as the grammars of vLLM and Ollama do."""
        return self._provider_config.wire_api == "chat"

    def request(
        self,
        instructions: str,
        history: Sequence[Entry],
        tools: Sequence[ToolSpec] = (),
        output_schema: Json | None = None,
    ) -> ModelRequest:
        settings = self._turn.settings
        search = search_tool(self._context, self._provider_config.wire_api)
        return ModelRequest(
            model=self.name,
            instructions=instructions,
            history=history,
            thread_id=self._turn.thread_id,
            turn_id=self._turn.id,
            tools=tools,
            search=search if all(tool.name != WEB_SEARCH for tool in tools) else None,
            effort=self.facts.effort_to_send(settings.effort),
            summary=settings.summary,
            verbosity=self._config.settings.model_verbosity,
            service_tier=settings.service_tier,
            output_schema=output_schema,
            cache_key=settings.cache_key,
        )

    @property
    def _is_admins_server(self) -> bool:
        """Whether the provider is neither a hosted vendor nor one that a team's user chose."""
        is_users = self._config.is_from_user("model_providers", self._provider_id)
        return not (is_users or vendor_at(self._provider_config.base_url))

    async def stream(
        self, request: ModelRequest, listener: StreamListener, *, aside: bool = False
    ) -> Completed:
        """Send a request until it is answered. `aside` says that it is no step of the turn."""
        request = await self._with_sendable_images(request)
        await self._turn.before_request()
        facts = {"kind": "aside" if aside else "sampling", "request_id": new_id()}
        for attempt in itertools.count(1):
            advance = await self._charge_ahead(request, aside=aside)
            send = partial(self._reported_attempt, request, listener, attempt, advance)
            try:
                completed = await watched(
                    self._context.hooks, send, **facts, attempt_number=attempt
                )
                break
            except ProviderError as error:
                may_be_billed = error.status is None and error.kind != "unreachable"
                if advance and not may_be_billed:
                    advance.refund()
                if error.window:
                    self.correct_window(error.window)
                if self._may_be_too_long(request, error, aside=aside):
                    error.kind = "contextOverflow"
                delay = announce_retry(self._context, self._provider_config, error, attempt)
                if delay is None:
                    raise
                await asyncio.sleep(delay)
                listener.reset_for_retry()
                if may_be_billed:
                    await self._turn.before_request()
        refused = self._state.refused_fields.get((self.name, request.effort), ())
        if request.search and WEB_SEARCH in refused:
            self._context.thread.warn_once("Web search is off, since the provider refuses it.")
        if advance and completed.usage:
            advance.refund()
        self._count_tokens(request, completed, aside=aside)
        return completed

    async def _with_sendable_images(self, request: ModelRequest) -> ModelRequest:
        thread = self._context.thread
        history = request.history
        if self._provider_id != HOST_ID:  # whose limits only the host knows
            limits = image_limits(self._provider_config.base_url, request.model)
            history = await with_fitting_images(history, limits, thread)
        if self._config.user and self._is_admins_server:
            history = without_web_images(history, thread)
        return replace(request, history=history)

    async def _charge_ahead(self, request: ModelRequest, *, aside: bool) -> Advance | None:
        if not self._turn.user:
            return None
        tokens = max(estimate_request(request), self._estimated_tokens(request, aside=aside))
        # As much is taken to be in the cache as was the last time.
        cached = 0 if aside else self._context.thread.record.usage.last.cached_input_tokens
        sent = TokenCounts(input_tokens=tokens, cached_input_tokens=min(cached, tokens))
        return Advance(sent, await self._turn.charge_ahead(sent))

    def _count_tokens(self, request: ModelRequest, completed: Completed, *, aside: bool) -> None:
        if (used := completed.usage) and completed.searches and not completed.history_tokens:
            # The count includes the pages that were read, which no later request holds.
            sent = min(self._estimated_tokens(request, aside=aside), used.input_tokens)
            completed.history_tokens = sent + used.output_tokens
        if completed.usage and not completed.history_tokens:
            largest = self._state.largest_accepted
            largest[self.name] = max(largest.get(self.name, 0), completed.usage.input_tokens)
        if completed.usage or completed.stop != "badCall":  # an error has no counts, like a cut
            self._turn.responded(
                completed.usage,
                context_window=self.window,
                aside=aside,
                cost_usd=completed.cost_usd,
                searches=completed.searches,
                history_tokens=completed.history_tokens,
            )

    def _may_be_too_long(self, request: ModelRequest, error: ProviderError, *, aside: bool) -> bool:
        """Whether a request was refused with no cause named, and is large enough to be it."""
        if not failures.is_unexplained(error):
            return False
        tokens = self._estimated_tokens(request, aside=aside)
        window = self.window
        if window and tokens >= window * 4 // 5:
            return True
        if any(map(has_images, _unanswered(request))):
            return False  # a new image is the likelier cause
        # Nearly every request is the largest so far, so a small one is not suspected.
        return tokens > max(self.largest_accepted, SMALLEST_WINDOW, (window or 0) // 8)

    def _estimated_tokens(self, request: ModelRequest, *, aside: bool) -> int:
        """A request's size, from its text and from the count of the one that it extends."""
        counted = 0 if aside else self._context.thread.record.usage.last.total_tokens
        return max(estimate_history(request), counted + estimate_tokens(_unanswered(request)))

    async def ask(self, instructions: str, text: str, output_schema: Json | None = None) -> str:
        """Get the answer to one question that is no part of the conversation."""
        request = self.request(
            instructions, [Message("user", [Text(text)])], output_schema=output_schema
        )
        return (await self.aside(request)).text

    async def aside(self, request: ModelRequest) -> SideAnswer:
        """Get one answer on the side, which neither the clients nor the history see."""
        answer = SideAnswer()
        answer.end(await self.stream(replace(request, writes_cache=False), answer, aside=True))
        return answer

    async def _reported_attempt(
        self, request: ModelRequest, listener: StreamListener, attempt: int, advance: Advance | None
    ) -> Completed:
        telemetry = self._context.telemetry
        trace = telemetry.request_started(self._config)
        if trace:
            from turngate.telemetry.w3c import headers

            request = replace(request, trace=headers(trace))
        ended = partial(
            telemetry.request_ended,
            wire_api=self._provider_config.wire_api,
            attempt=attempt,
            context=trace,
            started_ns=time.time_ns(),
        )
        try:
            # In a task of its own, so that each delta wakes one coroutine and not a dozen above it.
            # Awaiting the task owns it: a cancellation passes down, and waits for its end.
            completed = await asyncio.create_task(self._attempt(request, listener, advance))
        except BaseException as error:
            ended(error)
            raise
        finally:
            if advance:
                advance.add_output()
        completed.forget_absurd_bill()
        ended(completed.usage)
        return completed

    async def _attempt(
        self, request: ModelRequest, listener: StreamListener, advance: Advance | None
    ) -> Completed:
        completed = None
        silent = True
        async with contextlib.aclosing(self._provider.stream(request)) as events:
            async for event in events:
                if isinstance(event, Completed):
                    completed = event
                else:
                    if advance:
                        advance.on_event(event)
                    listener.on_event(event)
                    if silent:
                        silent = False
                        self._context.telemetry.first_output()
                    await self._context.thread.keep_pace()
        if completed is None:
            raise ProviderError("streamCut", "The model's answer ended before it was complete.")
        return completed
