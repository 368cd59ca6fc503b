"""Decides whether a turn may end, and sends a model back that stumbles or goes round in circles.

All that it tells the model is appended to the history, so the provider's cache holds.
"""

import asyncio
import enum
from functools import partial

from msgspec.structs import replace

from turngate.agent.answer import (
    MADE_UP_RESULT,
    NO_ANSWER,
    NOTE_TOPIC,
    WRITTEN_CALL,
    ModelAnswer,
    Stumble,
    read_answer,
)
from turngate.agent.call_syntax import CallableTools
from turngate.agent.estimates import estimate_tokens
from turngate.agent.findings import findings_text
from turngate.agent.loops import LoopGuard
from turngate.agent.loose_json import unfenced
from turngate.agent.model import TurnModel
from turngate.agent.model_view import ModelView
from turngate.agent.output_schema import OutputSchema
from turngate.agent.retelling import retold
from turngate.agent.state_notes import is_prompt
from turngate.providers.history import Entry, Message, Text, text_of
from turngate.providers.model import Completed, ModelRequest
from turngate.threads.clipped import clip
from turngate.tools.context import StateNote, TurnContext
from turngate.turns.errors import TurnFailedError
from turngate.turns.goal import must_wrap_up

RETRIES = 2
"""How often in a row the model may try again after a stumble."""
POINT_OUT_AT = 3
END_LOOP_AT = 5
MOST_PAUSES = 10
"""How often in a row a provider may pause its searches. Each round is billed."""
_READ_AT_ONCE_TOKENS = 2000

_REPEATED = """\
You are in a loop: you have made the same call {} times, with the same result. Do not repeat it. \
Use that result, do something different, or give your answer."""
_END_LOOP = "You keep repeating the same call."
_STILL_CALLING = "A tool was called after an answer without tools had been asked for."
_ANSWER_NOW = """\
No more tools will run. Answer from the results above, and say what is left undone."""
_GOAL_TOPIC = "the goal"
_GOAL = "This thread has a goal, which takes as many turns as it needs:"
_BUDGET_ENDED = "The goal's token budget allows no more work."
_TASK_CHARS = 500
_SCHEMA_AHEAD = "When your work is done, your final answer must be JSON alone, in this schema:"
_SCHEMA_NOW = "Now give your final answer as JSON alone, in this schema:"


class _Tools(enum.Enum):
    """What requests say of the tools. Only leaving them out costs the provider's cache."""

    OFFERED = enum.auto()
    FORBIDDEN = enum.auto()
    LEFT_OUT = enum.auto()


class Referee:
    """Watches the answers of one turn, and sets the terms of its next request."""

    def __init__(self, context: TurnContext, *, model: TurnModel, view: ModelView) -> None:
        self._context = context
        self._model = model
        self._view = view
        self._offer = view.offer
        schema = context.turn.output_schema
        self._schema = None if schema is None else OutputSchema(schema, context.launcher)
        self._progress = context.active.progress
        self._has_spoken = False
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget all stumbles and loops, since the model has been given something new to do."""
        self._tools = _Tools.OFFERED
        self._loops = LoopGuard(self._context.terminals)
        self._is_looping = False
        self._pauses = 0
        self._stumbles: list[ModelAnswer] = []
        """The answers that were sent back since the last good one."""

    async def before_step(self) -> None:
        """Count a step, and fail the turn if it cannot be taken."""
        most = self._context.config.settings.max_turn_steps
        steps = self._progress.state.steps
        if steps >= most:
            raise TurnFailedError(
                f"The turn has made {most} requests to the model, which is all that max_turn_steps"
                " allows. Send another message to go on."
            )
        if self._schema and not steps:
            await self._schema.check_usable()
        if self._schema and self._withholds_schema:
            note = StateNote(f"{_SCHEMA_AHEAD}\n{self._schema.text}")
            self._context.state["the schema of your answer"] = note
        self._follow_goal()
        await self._progress.pause_if_leaving()
        self._progress.update(steps=steps + 1, has_answer=False)

    def on_terms(self, request: ModelRequest) -> ModelRequest:
        """A request with the schema and the use of tools that apply now."""
        if self._tools is _Tools.LEFT_OUT:
            request = replace(request, tools=(), history=retold(request.history))
        return replace(
            request,
            tool_choice="none" if self._tools is _Tools.FORBIDDEN else "auto",
            output_schema=None if self._withholds_schema else self._context.turn.output_schema,
        )

    def leave_out_tools(self) -> bool:
        """Leave forbidden tools out from now on. False if that changes nothing."""
        if self._tools is not _Tools.FORBIDDEN:
            return False
        self._tools = _Tools.LEFT_OUT
        return True

    async def read(self, entries: list[Entry], completed: Completed) -> ModelAnswer:
        """Repair a response, take out the calls that may not run, and name what is wrong."""
        raw = ModelAnswer(entries)
        errors = []
        may_be_final = completed.stop == "end" and raw.text and not raw.calls
        if may_be_final and self._context.active.profile.reports_findings:
            cwd = self._context.turn.settings.cwd
            if findings := await self._context.filesystem.run(findings_text, raw.text, cwd):
                return raw.with_text(findings)
        if may_be_final and self._schema:
            bare = unfenced(raw.text)
            if not (errors := await self._schema.errors_in(bare)):  # even if it looks like a call
                return raw.with_text(bare) if raw.text.strip() != bare else raw
        judge = partial(
            read_answer,
            entries,
            completed,
            tools=CallableTools(tool.spec for tool in self._offer.tools.values()),
            history=self._context.turn.history,
            sent_back=self._stumbles[-1].text.strip() if self._stumbles else "",
        )
        is_short = (raw.text or raw.calls) and estimate_tokens(entries) < _READ_AT_ONCE_TOKENS
        answer = judge() if is_short else await asyncio.to_thread(judge)
        has_lost_call = completed.stop in ("cutCall", "badCall")
        is_calling = answer.calls or answer.stumble is WRITTEN_CALL or has_lost_call
        if is_calling and self._tools is not _Tools.OFFERED:
            self.leave_out_tools()
            stumble = Stumble(_STILL_CALLING, self._with_task(_ANSWER_NOW))
            return replace(answer.without_calls(), stumble=stumble)
        if answer.stumble is MADE_UP_RESULT:
            if self._stumbles or self._tools is not _Tools.OFFERED:
                self._tools = _Tools.LEFT_OUT  # once they are retold, there is nothing to imitate
            advice = MADE_UP_RESULT.advice if self._tools is _Tools.OFFERED else _ANSWER_NOW
            answer.stumble = Stumble(MADE_UP_RESULT.problem, self._with_task(advice))
        if answer.calls or answer.stumble or answer.refusal or answer.is_paused:
            return answer
        if self._schema and errors:
            problem = "\n".join(["The answer does not fit the output schema.", *errors])
            answer.stumble = Stumble(problem, f"{_SCHEMA_NOW}\n{self._schema.text}")
            answer.misfits = True
        elif not answer.text and not self._may_be_silent:
            answer.stumble = NO_ANSWER
        return answer

    def follow_up(self, answer: ModelAnswer) -> bool:
        """Tell the model what it needs to hear after a step. True if its answer is final."""
        if answer.refusal:
            raise TurnFailedError(f"The model declined to answer: {answer.refusal}")
        self._pauses = self._pauses + 1 if answer.is_paused else 0
        if self._pauses > MOST_PAUSES:
            raise TurnFailedError(
                f"The model was still searching the web after {self._pauses} requests."
                " Send another message to go on."
            )
        if answer.stumble:
            self._send_back(answer.stumble, answer)
        else:
            self._stumbles = []
        if answer.text:
            self._has_spoken = not (answer.stumble or answer.is_paused)
        if answer.calls:
            self._watch_for_loop(
                self._loops.count(answer.calls, self._context.turn.history[self._view.first_new :])
            )
        self._progress.update(has_answer=not (answer.calls or answer.stumble or answer.is_paused))
        return self._progress.state.has_answer

    def check_end(self) -> None:
        """Fail a turn that hooks have ended before it had an answer in its schema."""
        if self._schema and not self._progress.state.has_answer:
            raise TurnFailedError("A hook ended the turn before an answer fitted outputSchema.")

    @property
    def _withholds_schema(self) -> bool:
        """Whether the model works without the schema for now, since that would rule out calls."""
        is_working = self._tools is _Tools.OFFERED and self._offer.can_act
        return is_working and self._model.schema_bars_calls

    @property
    def _may_be_silent(self) -> bool:
        """Whether the model's last words can stand as its answer."""
        owes_answer = self._schema or self._stumbles or self._is_looping
        return self._has_spoken and not owes_answer

    def _follow_goal(self) -> None:
        """Keep the thread's goal in view, and take the tools away once its budget has ended."""
        context = self._context
        is_over = must_wrap_up(context.thread)
        goal = context.thread.agenda.goal if is_over else context.thread.agenda.active_goal
        if goal and context.active.profile.pursues_goal:
            context.state[_GOAL_TOPIC] = StateNote(f"{_GOAL}\n{goal.objective}", "user")
        else:
            context.state.pop(_GOAL_TOPIC, None)
        if self._tools is _Tools.OFFERED and is_over:
            self._tools = _Tools.FORBIDDEN
            self._tell(f"{_BUDGET_ENDED}\n{_ANSWER_NOW}")

    def _send_back(self, stumble: Stumble, answer: ModelAnswer) -> None:
        if self._withholds_schema and answer.misfits:
            self._tools = _Tools.FORBIDDEN  # the work is done, and the next request has the schema
            self._stumbles = []
        elif answer.has_sound_call:
            self._stumbles = []
        elif len(self._stumbles) == RETRIES:
            cause = "is stuck in a loop" if self._is_looping else "gave no usable answer"
            raise TurnFailedError(f"The model {cause} in {RETRIES + 1} tries. {stumble.problem}")
        else:
            self._stumbles.append(answer)
            self._context.thread.warn(f"{stumble.problem}\nThe model is asked again.")
        self._tell(f"{stumble.problem}\n{stumble.advice}")

    def _watch_for_loop(self, times: int) -> None:
        if times >= END_LOOP_AT:
            self._is_looping = True
            # Local servers show forbidden tools to the model, and a small window has little cache.
            self._tools = _Tools.LEFT_OUT if self._model.facts.is_small else _Tools.FORBIDDEN
            self._context.thread.warn("The model is in a loop, so it must answer without tools.")
            self._tell(self._with_task(f"{_END_LOOP}\n{_ANSWER_NOW}"))
        elif times >= POINT_OUT_AT:
            self._tell(_REPEATED.format(times))

    def _with_task(self, advice: str) -> str:
        """The advice, and then the user's last words, which such a model has lost sight of."""
        said = filter(is_prompt, reversed(self._context.turn.history[self._view.first_seen :]))
        task = next((text_of(prompt.content) for prompt in said), "")
        return f"{advice} The request was:\n{clip(task, _TASK_CHARS)}" if task else advice

    def _tell(self, words: str) -> None:
        note = Message("user", [Text(words)], topic=NOTE_TOPIC)
        self._context.turn.remember(note)
        self._view.unanswered.append(note)
