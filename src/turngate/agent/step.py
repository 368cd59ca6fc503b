"""One step of the agent: a request that fits the model, and the answer that it gives."""

from typing import NamedTuple

import msgspec

from turngate.agent import prompts
from turngate.agent.compaction import compact
from turngate.agent.item_writer import ItemWriter
from turngate.agent.model import TurnModel
from turngate.agent.pairing import paired
from turngate.agent.refusals import Omission, omissions
from turngate.agent.transcript import estimate_tokens
from turngate.protocol.handshake import WarningNotice
from turngate.providers.history import Entry, Message, Text, ToolCall
from turngate.providers.model import ModelRequest, ProviderError
from turngate.tools.context import TurnContext
from turngate.tools.toolbox import Toolbox

_STOPS = {
    "length": "The answer was cut off at the model's limit on output.",
    "filtered": "The provider's content filter stopped the answer.",
}


class StepResult(NamedTuple):
    """What came of asking the model."""

    calls: list[ToolCall]
    is_final: bool
    """Whether the model is done: it made no call, and no new input cut it short."""


class Stepper:
    """Asks the model for its next step. It compacts a full history, and trims a refused one."""

    def __init__(
        self, context: TurnContext, *, model: TurnModel, toolbox: Toolbox, preamble: list[Entry]
    ) -> None:
        self.unanswered: list[Entry] = []
        """Input that the model has yet to see. A compaction keeps it as it is."""
        self._context = context
        self._turn = context.turn
        self._model = model
        self._toolbox = toolbox
        self._preamble = preamble
        self._first_seen = 0
        """Where in the history the model starts to read."""
        self._first_new = 0
        """Where the entries start that no request has held, and no token count covers."""
        self._owes_format = False
        """Whether the model has worked without the output schema, and must still answer in it."""

    def begin_with(self, task: Entry) -> None:
        """Name the entry of the history with which this turn's work begins."""
        history = self._turn.history
        self._first_new = next(at for at in reversed(range(len(history))) if history[at] is task)
        if not self._context.active.profile.sees_earlier_turns:
            self._first_seen = self._first_new

    async def step(self) -> StepResult:
        step = await self._with_room(formats=False)
        if self._owes_format and step.is_final and not self._context.hooks.stopped:
            return await self._with_room(formats=True)
        return step

    async def _with_room(self, *, formats: bool) -> StepResult:
        if not self._is_nearly_full():
            try:
                return await self._until_accepted(formats)
            except ProviderError as error:
                if error.kind != "contextOverflow":
                    raise
        await self._compact()
        if self._context.hooks.stopped:
            return StepResult([], is_final=True)
        return await self._until_accepted(formats)

    async def _until_accepted(self, formats: bool) -> StepResult:
        """Ask the model. A request that it refuses is sent again, but only with less in it."""
        history = self._turn.history
        length = len(history)
        omission = None
        remaining = None
        while True:
            try:
                return await self._ask(formats, omission)
            except ProviderError as error:
                if error.kind != "badRequest" or len(history) > length:  # it had begun to answer
                    raise
                remaining = remaining or omissions(history, self._first_new, error)
                omission = next(remaining, None)
                if not omission:
                    raise

    async def _ask(self, formats: bool, omission: Omission | None) -> StepResult:
        turn = self._turn
        thread = self._context.thread
        history = omission.apply(turn.history) if omission else turn.history
        request = await self._request(history, formats)
        writer = ItemWriter(turn)
        completed = None
        try:
            async with self._context.active.inbox.until_steered():
                completed = await self._model.stream(request, writer)
            if completed and omission:  # only now is it known to be the cause
                used = thread.record.usage.last.total_tokens
                thread.restart_history(turn.id, omission.apply(turn.history), used)
                thread.warn(f"The model refused {omission.what}, and goes on without.")
        finally:
            entries = writer.close(complete=bool(completed))
            turn.remember(*entries)
        if completed:
            self.unanswered = []
            self._first_new = len(turn.history)
            if notice := _STOPS.get(completed.stop):
                thread.notify(WarningNotice(notice, thread.id))
        calls = [entry for entry in entries if isinstance(entry, ToolCall)]
        if calls:
            await turn.save()
        return StepResult(calls, is_final=bool(completed) and not calls)

    async def _request(self, history: list[Entry], formats: bool) -> ModelRequest:
        schema = self._turn.output_schema
        tools = [] if formats else await self._toolbox.offer()
        history = [*self._preamble, *paired(history[self._first_seen :])]
        acts = not formats and self._toolbox.can_act
        self._owes_format = schema is not None and acts and self._model.schema_bars_calls
        if formats:
            history.append(_about_schema(prompts.FORMAT_NOW, schema))
        elif self._owes_format:
            history.insert(len(self._preamble), _about_schema(prompts.FORMAT_LATER, schema))
        return self._model.request(
            self._turn.settings.base_instructions or prompts.BASE,
            history,
            tools=tools,
            output_schema=None if self._owes_format else schema,
        )

    def _is_nearly_full(self) -> bool:
        history = self._turn.history
        window = self._model.window
        configured = self._context.config.settings.model_auto_compact_token_limit
        usage = self._context.thread.record.usage
        if usage.total.input_tokens:
            used = usage.last.total_tokens + estimate_tokens(history[self._first_new :])
        else:  # the server counts nothing
            used = estimate_tokens(history[self._first_seen :])
        has_past = len(history) - self._first_seen > max(1, len(self.unanswered))
        limits = [configured, window and window * 9 // 10]
        return has_past and any(limit and used >= limit for limit in limits)

    async def _compact(self) -> None:
        kept = self.unanswered
        if not (kept or self._context.active.profile.sees_earlier_turns):
            kept = self._turn.history[self._first_seen :][:1]  # its task
        await compact(self._context, self._model, kept, trigger="auto")
        self._first_seen = 0
        self._first_new = len(self._turn.history)


def _about_schema(words: str, schema: object) -> Message:
    return Message("developer", [Text(f"{words}\n{msgspec.json.encode(schema).decode()}")])
