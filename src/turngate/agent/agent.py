"""The built-in backend. Each turn gets an agent of its own."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from turngate.agent.auto_review import judge
from turngate.agent.compaction import Compactor
from turngate.agent.conversation import Conversation
from turngate.agent.cut_work import checksum, find_task
from turngate.agent.guidance import load_guidance
from turngate.agent.model import TurnModel
from turngate.agent.model_view import ModelView
from turngate.agent.named_skills import take_input
from turngate.agent.preamble import load_state
from turngate.agent.referee import Referee
from turngate.agent.retries import turn_failure
from turngate.agent.screening import screen_leftovers
from turngate.agent.step import Stepper
from turngate.agent.terms import Terms
from turngate.providers.catalog import ModelCatalog
from turngate.providers.history import Entry
from turngate.providers.model import ProviderError
from turngate.providers.pool import Providers
from turngate.skills.catalog import Skills
from turngate.skills.skill_set import SkillSet
from turngate.threads.input import Input
from turngate.tools.context import TurnContext
from turngate.tools.offer import GroupSource, ToolOffer, ToolSource
from turngate.tools.toolbox import Toolbox
from turngate.turns.turn import Turn


class Agent:
    """Answers the user with a model and tools, or compacts the history when asked to."""

    def __init__(
        self,
        context: TurnContext,
        *,
        providers: Providers,
        catalog: ModelCatalog,
        skills: Skills,
        tool_sources: Sequence[ToolSource],
        tool_groups: GroupSource,
    ) -> None:
        self._context = context
        self._providers = providers
        self._skills = skills
        model = TurnModel(context, providers, catalog)
        self._model = model
        # Not through `self`: that circle would keep the history in memory after the thread unloads.
        offer = ToolOffer(context, lambda: model.facts, sources=tool_sources, groups=tool_groups)
        self._view = ModelView(context, self._model, offer)
        self._compactor = Compactor(context, self._model, self._view)
        self._toolbox = Toolbox(context, offer, partial(judge, context, self._model))

    async def run_turn(self, turn: Turn) -> None:
        task = self._context.active.progress.state.task
        if turn.is_continued and task is not None:
            await self.work_on(find_task(turn.history, task), [])
            return
        first = take_input(self._context)
        await self.work_on(first[0].entries[0], first)

    async def work_on(self, task: Entry, first: list[Input]) -> None:
        """Work on the history from the entry `task` on. `first` is the input that it came with."""
        context = self._context
        context.active.progress.update(task=checksum(task))
        try:
            with _failing_the_turn():
                conversation = await self._conversation()
                await conversation.run(task, first)
        except asyncio.CancelledError:
            if not context.active.is_suspended:
                context.hooks.fire_aside("Interrupt", {})
            await context.terminals.stop_turn(context.turn.id)
            raise

    async def compact(self) -> None:
        with _failing_the_turn():
            await self._prepare()
            await screen_leftovers(self._context, [])
            await self._view.offer.refresh()
            await self._compactor.compact("manual")

    async def _conversation(self) -> Conversation:
        skills = await self._prepare()
        terms = Terms(self._context, model=self._model, view=self._view)
        referee = Referee(self._context, model=self._model, view=self._view, terms=terms)
        stepper = Stepper(
            self._context,
            model=self._model,
            view=self._view,
            compactor=self._compactor,
            terms=terms,
            referee=referee,
        )
        return Conversation(
            self._context,
            view=self._view,
            stepper=stepper,
            referee=referee,
            toolbox=self._toolbox,
            skills=skills,
        )

    async def _prepare(self) -> SkillSet:
        """Check that the turn can run, and load its hooks, its state and its skills."""
        context = self._context
        settings = context.turn.settings
        settings.check_against(context.config)
        await self._providers.check_login(context.config, settings.model_provider)
        await self._model.learn()
        await context.hook_session.load(context.hooks)
        guidance = await load_guidance(context, self._model.facts, self._skills)
        await load_state(context, self._model.facts, guidance)
        return guidance.skills


@contextlib.contextmanager
def _failing_the_turn() -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        raise turn_failure(error) from None
