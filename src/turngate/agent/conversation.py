"""The turn loop: take input, ask the model, run its calls, and again until it has no more."""

import msgspec

from turngate.agent import prompts
from turngate.agent.compaction import compact
from turngate.agent.item_writer import ItemWriter
from turngate.agent.model import TurnModel
from turngate.agent.pairing import paired
from turngate.agent.refusals import Omission, omissions
from turngate.agent.screening import screen, screen_leftovers
from turngate.agent.transcript import estimate_tokens
from turngate.hooks.session import start_session
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.items import SkillInput
from turngate.providers.history import Entry, Message, Text, ToolCall
from turngate.providers.model import ModelRequest, ProviderError
from turngate.skills.skill_set import SkillSet
from turngate.threads.input import Input
from turngate.threads.report import report
from turngate.tools.context import TurnContext
from turngate.tools.toolbox import Toolbox

MAX_CONTINUATIONS = 8
"""How often Stop hooks may send the model on in one turn."""
_STOPS = {
    "length": "The answer was cut off at the model's limit on output.",
    "filtered": "The provider's content filter stopped the answer.",
}


class Conversation:
    def __init__(
        self,
        context: TurnContext,
        model: TurnModel,
        toolbox: Toolbox,
        skills: SkillSet,
        preamble: list[Entry],
    ) -> None:
        self._turn, self._config = context.turn, context.config.settings
        self._model, self._toolbox, self._skills, self._preamble = model, toolbox, skills, preamble
        self.hooks, self._continuations = context.hooks, 0
        self._cut_short = False
        self._owes_format = False
        """The model has worked without the output schema, and must still answer in it."""
        self._since = 0
        """Where in the history the model starts to read."""
        self._measured = len(self._turn.history)
        """How much of the history the last token count covers."""
        self._unanswered: list[Entry] = []

    async def run(self, first: list[Input], since: int) -> None:
        turn, hooks = self._turn, self.hooks
        self._measured -= sum(len(given.entries) for given in first)
        is_new = not (self._measured if first else since)
        removed = await screen_leftovers(turn, hooks, first)
        self._since, self._measured = max(0, since - removed), self._measured - removed
        await start_session(hooks, is_new)
        has_work = await self._take(first) or not first
        while has_work and not hooks.stopped:
            calls = await self._step_with_room()
            if self._owes_format and not (calls or self._cut_short or hooks.stopped):
                calls = await self._step_with_room(formats=True)
            await self._toolbox.run(calls)
            has_work = bool(calls) or self._cut_short
            if turn.inbox and not hooks.stopped:
                has_work |= await self._take(turn.take_input())
            has_work = has_work or await self._is_sent_on()

    async def _is_sent_on(self) -> bool:
        """Whether a Stop hook has more for the model to do."""
        turn = self._turn
        if turn.kind == "review" or self.hooks.stopped:
            return False
        said = turn.last_message.item.text if turn.last_message else None
        again = self._continuations > 0
        verdict = await self.hooks.fire("Stop", last_assistant_message=said, stop_hook_active=again)
        if verdict.status != "blocked":
            return False
        if self._continuations == MAX_CONTINUATIONS:
            turn.thread.warn(f"A Stop hook still objects after {MAX_CONTINUATIONS} more answers.")
            return False
        self._continuations += 1
        feedback = Text(f"A hook of the user's asks you to go on: {verdict.objection}")
        turn.remember(Message("user", [feedback], topic="hook"))
        return True

    async def _take(self, inputs: list[Input]) -> bool:
        """Whether any of them has got past its hooks."""
        for given in (passed := await screen(self._turn, self.hooks, inputs)):
            named = [(part.name, part.path) for part in given.parts if isinstance(part, SkillInput)]
            invoked = await self._skills.invoked([given.text], named)
            report(self._turn).prompt(given.text, [each.skill for each in invoked])
            skills = [Message("user", [Text(each.text)], topic="skill") for each in invoked]
            self._turn.remember(*skills)
            self._unanswered += [*given.entries, *skills]
        return bool(passed)

    async def _step_with_room(self, *, formats: bool = False) -> list[ToolCall]:
        if self._is_nearly_full():
            await self._compact()
        else:
            try:
                return await self._accepted_step(formats)
            except ProviderError as error:
                if error.kind != "contextOverflow":
                    raise
            await self._compact()
        return [] if self.hooks.stopped else await self._accepted_step(formats)

    async def _accepted_step(self, formats: bool) -> list[ToolCall]:
        """A refused request is sent again only with less in it."""
        omission, remaining, history = None, None, self._turn.history
        length = len(history)
        while True:
            try:
                return await self._step(formats, omission)
            except ProviderError as error:
                if error.kind != "badRequest" or len(history) > length:  # it had begun to answer
                    raise
                remaining = remaining or omissions(history, self._measured, error)
                if not (omission := next(remaining, None)):
                    raise

    def _is_nearly_full(self) -> bool:
        window, turn = self._model.window, self._turn
        limits = [self._config.model_auto_compact_token_limit, window and window * 9 // 10]
        usage = turn.thread.record.usage
        if usage.total.input_tokens:
            used = usage.last.total_tokens + estimate_tokens(turn.history[self._measured :])
        else:  # the server counts nothing
            used = estimate_tokens(turn.history[self._since :])
        has_past = len(turn.history) - self._since > max(1, len(self._unanswered))
        return has_past and any(limit and used >= limit for limit in limits)

    async def _compact(self) -> None:
        turn = self._turn
        task = turn.history[self._since :][:1] if turn.kind == "review" else []
        await compact(turn, self._model, self._config.compact_prompt, self._unanswered or task)
        self._since, self._measured = 0, len(turn.history)

    async def _request(self, history: list[Entry], formats: bool) -> ModelRequest:
        turn, schema = self._turn, self._turn.output_schema
        tools = [] if formats else await self._toolbox.offer()
        history = [*self._preamble, *paired(history[self._since :])]
        acts = not formats and self._toolbox.can_act
        self._owes_format = schema is not None and acts and self._model.schema_bars_calls
        if formats:
            history.append(_about_schema(prompts.FORMAT_NOW, schema))
        elif self._owes_format:
            history.insert(len(self._preamble), _about_schema(prompts.FORMAT_LATER, schema))
        instructions = turn.settings.base_instructions or prompts.BASE
        return self._model.request(
            instructions, history, tools, None if self._owes_format else schema
        )

    async def _step(self, formats: bool, omission: Omission | None) -> list[ToolCall]:
        turn, writer, completed = self._turn, ItemWriter(self._turn), None
        history = omission.apply(turn.history) if omission else turn.history
        request = await self._request(history, formats)
        try:
            async with turn.inbox.until_steered():
                completed = await self._model.stream(request, writer)
            if completed and omission:  # only now is it known to be the cause
                used = turn.thread.record.usage.last.total_tokens
                turn.restart_history(omission.apply(turn.history), used)
                turn.thread.warn(f"The model refused {omission.what}, and goes on without.")
        finally:
            entries = writer.close(complete=bool(completed))
            turn.remember(*entries)
        self._cut_short = not completed
        if completed:
            self._unanswered, self._measured = [], len(turn.history)
            if notice := _STOPS.get(completed.stop):
                turn.thread.notify(WarningNotice(notice, turn.thread.id))
        calls = [entry for entry in entries if isinstance(entry, ToolCall)]
        if calls:
            await turn.save()
        return calls


def _about_schema(words: str, schema: object) -> Message:
    return Message("developer", [Text(f"{words}\n{msgspec.json.encode(schema).decode()}")])
