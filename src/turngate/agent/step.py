"""One step of the agent: a request that fits the model, and the answer that it gives."""

from turngate.agent.answer import ModelAnswer
from turngate.agent.compaction import Compactor
from turngate.agent.item_writer import ItemWriter
from turngate.agent.model import TurnModel
from turngate.agent.model_view import ModelView
from turngate.agent.referee import Referee
from turngate.agent.refusals import Omission, omissions
from turngate.agent.terms import Terms
from turngate.agent.window_guard import WindowGuard
from turngate.providers.model import ProviderError
from turngate.tools.context import TurnContext
from turngate.turns.errors import TurnFailedError


class Stepper:
    """Asks the model for its next step. It compacts a full history, and trims a refused one."""

    def __init__(
        self,
        context: TurnContext,
        *,
        model: TurnModel,
        view: ModelView,
        compactor: Compactor,
        terms: Terms,
        referee: Referee,
    ) -> None:
        self._context = context
        self._turn = context.turn
        self._model = model
        self._view = view
        self._compactor = compactor
        self._terms = terms
        self._referee = referee
        self._guard = WindowGuard(context, model)

    async def step(self) -> ModelAnswer | None:
        """The model's answer. None if new input cut it short, or a hook stopped the turn."""
        if self._view.answers:
            self._model.forget_facts()
        await self._view.offer.refresh()
        self._guard.check_model(needs_tools=self._view.offer.can_act)
        await self._begin_step()
        self._view.tell_changes()
        is_due = self._compactor.is_due()
        if not is_due:
            try:
                return await self._until_accepted()
            except ProviderError as error:
                if error.kind != "contextOverflow":
                    raise
        await self._compactor.compact("auto", overflowed=not is_due)
        return None if self._context.hooks.stopped else await self._until_accepted()

    async def _begin_step(self) -> None:
        """Count a step, and fail the turn if it cannot be taken."""
        progress = self._context.active.progress
        most = self._context.config.settings.max_turn_steps
        steps = progress.state.steps
        if steps >= most:
            raise TurnFailedError(
                f"The turn has made {most} requests to the model, which is all that max_turn_steps"
                " allows. Send another message to go on."
            )
        if self._terms.schema and not steps:
            await self._terms.schema.check_usable()
        self._terms.update_state()
        await progress.pause_if_leaving()
        progress.update(steps=steps + 1, has_answer=False)

    async def _until_accepted(self) -> ModelAnswer | None:
        """Ask the model. A request that it refuses is sent again, but only with less in it."""
        history = self._turn.history
        length = len(history)
        omission = None
        remaining = None
        while True:
            try:
                return await self._ask(omission)
            except ProviderError as error:
                if error.kind != "badRequest" or len(history) > length:  # it had begun to answer
                    raise
                # Some providers take no tools beside a schema, and some no `tool_choice`.
                if self._terms.forbids_tools:
                    self._terms.leave_out_tools()
                    continue
                if self._view.offer.simplify(error):
                    continue
                remaining = remaining or omissions(history, self._view.first_new, error)
                omission = next(remaining, None)
                if not omission:
                    raise

    def _expect_call(self, name: str) -> None:
        if tool := self._view.offer.tools.get(name):
            tool.expect_call(self._context)

    async def _ask(self, omission: Omission | None) -> ModelAnswer | None:
        turn = self._turn
        thread = self._context.thread
        history = omission.apply(turn.history) if omission else turn.history
        request = self._terms.applied_to(self._view.request(history))
        self._guard.check_fits(request)
        streams = not self._context.active.profile.reports_findings
        writer = ItemWriter(turn, streams=streams, on_call=self._expect_call)
        completed = None
        answer = None
        try:
            async with self._context.active.inbox.until_steered():
                completed = await self._model.stream(request, writer)
            if not completed:
                return None
            await self._guard.check_read_whole(request, completed)
            if omission:  # only now is it known to be the cause
                used = thread.record.usage.last.total_tokens
                thread.restart_history(turn.id, omission.apply(turn.history), used)
                thread.warn(f"The model refused {omission.what}, and goes on without.")
            answer = await self._referee.read(writer.entries, completed)
        finally:
            turn.remember(*writer.close(answer))
        self._context.active.progress.propose(call.call_id for call in answer.calls)
        self._view.answered()
        return answer
