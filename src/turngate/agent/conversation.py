"""The turn loop: take input, ask the model, run its calls, and again until it has no more."""

from turngate.agent import prompts
from turngate.agent.compaction import compact
from turngate.agent.model import Model
from turngate.agent.narrator import Narrator
from turngate.agent.pairing import paired
from turngate.agent.transcript import estimate_tokens, without_images
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.items import SkillInput
from turngate.providers.history import Entry, Message, Text, ToolCall
from turngate.providers.model import ProviderError
from turngate.skills.skill_set import SkillSet
from turngate.threads.input import Input
from turngate.threads.report import report
from turngate.tools.bench import Bench
from turngate.tools.toolbox import Toolbox

_STOPS = {
    "length": "The answer was cut off at the model's limit on output.",
    "filtered": "The provider's content filter stopped the answer.",
}


class Conversation:
    def __init__(
        self, bench: Bench, model: Model, toolbox: Toolbox, skills: SkillSet, preamble: list[Entry]
    ) -> None:
        self._turn, self._config = bench.turn, bench.config.settings
        self._model, self._toolbox, self._skills, self._preamble = model, toolbox, skills, preamble
        self._since = 0
        """Where in the history the model starts to read."""
        self._measured = len(self._turn.history)
        """How much of the history the last token count covers."""
        self._unanswered: list[Entry] = []

    async def run(self, first: list[Input], since: int) -> None:
        self._since = since
        self._measured -= sum(len(given.entries) for given in first)
        await self._take(first)
        while True:
            calls = await self._step_with_room()
            await self._toolbox.run(calls)
            if not (calls or self._turn.inbox):
                return
            await self._take(self._turn.take_input())

    async def _take(self, inputs: list[Input]) -> None:
        for given in inputs:
            named = [(part.name, part.path) for part in given.parts if isinstance(part, SkillInput)]
            invoked = await self._skills.invoked([given.text], named)
            report(self._turn).prompt(given.text, [each.skill for each in invoked])
            skills = [Message("user", [Text(each.text)], topic="skill") for each in invoked]
            self._turn.remember(*skills)
            self._unanswered += [*given.entries, *skills]

    async def _step_with_room(self) -> list[ToolCall]:
        if self._is_nearly_full():
            await self._compact()
        else:
            try:
                return await self._step()
            except ProviderError as error:
                if error.kind != "contextOverflow":
                    raise
            await self._compact()
        return await self._step()

    def _is_nearly_full(self) -> bool:
        window, turn = self._model.window, self._turn
        limits = [self._config.model_auto_compact_token_limit, window and window * 9 // 10]
        used = turn.thread.record.usage.last.total_tokens
        used += estimate_tokens(turn.history[self._measured :])
        has_past = len(turn.history) - self._since > max(1, len(self._unanswered))
        return has_past and any(limit and used >= limit for limit in limits)

    async def _compact(self) -> None:
        turn = self._turn
        task = turn.history[self._since :][:1] if turn.kind == "review" else []
        await compact(turn, self._model, self._config.compact_prompt, self._unanswered or task)
        self._since, self._measured = 0, len(turn.history)

    async def _step(self) -> list[ToolCall]:
        turn, narrator, completed = self._turn, Narrator(self._turn), None
        instructions = turn.settings.base_instructions or prompts.BASE
        tools = await self._toolbox.offer()
        history = [*self._preamble, *paired(turn.history[self._since :])]
        request = self._model.request(instructions, history, tools, turn.output_schema)
        try:
            async with turn.inbox.until_steered():
                completed = await self._model.stream(request, narrator)
        except ProviderError as error:
            if error.kind == "badRequest":
                self._drop_new_images()
            raise
        finally:
            entries = narrator.close(complete=bool(completed))
            turn.remember(*entries)
        if completed:
            self._unanswered, self._measured = [], len(turn.history)
            if notice := _STOPS.get(completed.stop):
                turn.thread.notify(WarningNotice(notice, turn.thread.id))
        calls = [entry for entry in entries if isinstance(entry, ToolCall)]
        if calls:
            await turn.save()
        return calls

    def _drop_new_images(self) -> None:
        """An image that the model refuses would otherwise fail every later turn of the thread."""
        history, accepted = self._turn.history, self._measured
        plain = [*history[:accepted], *map(without_images, history[accepted:])]
        if plain != history:
            self._turn.restart_history(plain, estimate_tokens(plain))
            self._turn.thread.warn("The model refused the request, so its new images were dropped.")
