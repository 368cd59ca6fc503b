"""The agent's loop: take input, ask the model, run its calls, and again until it has no more."""

from turngate.agent.cut_work import latest_calls
from turngate.agent.model_view import ModelView
from turngate.agent.named_skills import add_skills, left_by_a_cut, namings, take_input
from turngate.agent.referee import Referee
from turngate.agent.screening import screen, screen_leftovers
from turngate.agent.step import Stepper
from turngate.providers.history import Entry, Message, Text
from turngate.skills.skill_set import SkillSet
from turngate.threads.input import Input
from turngate.tools.context import TurnContext
from turngate.tools.toolbox import Toolbox

MAX_CONTINUATIONS = 8
"""How often Stop hooks may send the model on in one turn."""


class Conversation:
    """Goes on until the model has answered all input, and no hook has more for it to do."""

    def __init__(
        self,
        context: TurnContext,
        *,
        view: ModelView,
        stepper: Stepper,
        referee: Referee,
        toolbox: Toolbox,
        skills: SkillSet,
    ) -> None:
        self._context = context
        self._turn = context.turn
        self._hooks = context.hooks
        self._view = view
        self._stepper = stepper
        self._referee = referee
        self._toolbox = toolbox
        self._skills = skills
        self._continuations = 0

    async def run(self, task: Entry, first: list[Input]) -> None:
        has_work = await self._begin(task, first)
        step = self._finish_cut_step if self._turn.is_continued and not first else self._step
        while has_work and not self._hooks.stopped:
            is_final = await step()
            step = self._step
            has_new_input = not self._hooks.stopped and await self._take(take_input(self._context))
            if has_new_input or (is_final and await self._is_sent_on()):
                self._referee.start_afresh()
            elif is_final:
                break
        self._referee.check_end()

    async def _step(self) -> bool:
        """Ask the model and run its calls. True if its answer is final."""
        if not (answer := await self._stepper.step()):
            return False
        await self._toolbox.run(answer.calls)
        return self._referee.follow_up(answer)

    async def _finish_cut_step(self) -> bool:
        """Do what an earlier process has left of its last step. True if that was the final one."""
        state = self._context.active.progress.state
        if state.steps:
            self._view.go_on_after_a_step()
        if any(call.stage != "ended" for call in state.calls):
            await self._view.offer.refresh()
            await self._toolbox.run(latest_calls(self._turn.history, [c.id for c in state.calls]))
        return state.has_answer

    async def _begin(self, task: Entry, first: list[Input]) -> bool:
        """Get the history ready for the first request. False if hooks have blocked all input."""
        self._hooks.forget_stop()  # new input overrides a stop earlier in this turn
        is_new = self._turn.history[0] is task and not self._turn.is_continued
        await screen_leftovers(self._context, first)
        if not any(entry is task for entry in reversed(self._turn.history)):
            return False
        self._view.begin_with(task)
        await self._context.hook_session.start(self._hooks, is_new=is_new)
        if self._turn.is_continued and not first:
            await add_skills(self._context, self._skills, left_by_a_cut(self._context))
        return await self._take(first) or not first

    async def _take(self, inputs: list[Input]) -> bool:
        """Put input to its hooks, and add the skills that it names. False if none gets past."""
        passed = await screen(self._context, inputs)
        skills = await add_skills(self._context, self._skills, namings(passed))
        self._view.unanswered += [*(entry for given in passed for entry in given.entries), *skills]
        return bool(passed)

    async def _is_sent_on(self) -> bool:
        """Whether a Stop or SubagentStop hook has more for the model to do."""
        active = self._context.active
        if not active.profile.runs_stop_hooks or self._hooks.stopped:
            return False
        spawn = self._context.thread.record.spawn
        verdict = await self._hooks.fire(
            "SubagentStop" if spawn else "Stop",
            spawn.role if spawn else "",
            last_assistant_message=active.last_message.item.text if active.last_message else None,
            stop_hook_active=self._continuations > 0,
        )
        if verdict.status != "blocked":
            return False
        if self._continuations == MAX_CONTINUATIONS:
            notice = f"A Stop hook still objects after {MAX_CONTINUATIONS} more answers."
            self._context.thread.warn(notice)
            return False
        self._continuations += 1
        feedback = Text(f"A hook of the user's asks you to go on: {verdict.objection}")
        self._turn.remember(Message("user", [feedback], topic="hook"))
        active.progress.update(has_answer=False)
        return True
