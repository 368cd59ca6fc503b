"""Decides whether a turn may end, and sends back a model that stumbles or is in a loop."""

import asyncio
from functools import partial

from msgspec.structs import replace

from turngate.agent.answer import (
    MADE_UP_RESULT,
    NO_ANSWER,
    WRITTEN_CALL,
    ModelAnswer,
    Stumble,
    read_answer,
)
from turngate.agent.call_syntax import CallableTools
from turngate.agent.estimates import estimate_tokens
from turngate.agent.loops import LoopGuard
from turngate.agent.loose_json import unfenced
from turngate.agent.model import TurnModel
from turngate.agent.model_view import ModelView
from turngate.agent.state_notes import is_prompt
from turngate.agent.terms import ANSWER_NOW, Terms
from turngate.providers.history import Entry, text_of
from turngate.providers.model import Completed
from turngate.threads.clipped import clip
from turngate.tools.context import TurnContext
from turngate.turns.errors import TurnFailedError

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
_TASK_CHARS = 500
_SCHEMA_NOW = "Now give your final answer as JSON alone, in this schema:"


class Referee:
    """Judges the answers of one turn, and narrows its terms when the model does not get on."""

    def __init__(
        self, context: TurnContext, *, model: TurnModel, view: ModelView, terms: Terms
    ) -> None:
        self._context = context
        self._model = model
        self._view = view
        self._terms = terms
        self._schema = terms.schema
        self._progress = context.active.progress
        self._has_spoken = False
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget all stumbles and loops, since the model has been given something new to do."""
        self._terms.offer_tools()
        self._loops = LoopGuard(self._context.terminals)
        self._is_looping = False
        self._pauses = 0
        self._stumbles: list[ModelAnswer] = []
        """The answers that were sent back since the last good one."""

    async def read(self, entries: list[Entry], completed: Completed) -> ModelAnswer:
        """Repair a response, take out the calls that may not run, and name what is wrong."""
        raw = ModelAnswer(entries)
        errors = []
        may_be_final = completed.stop == "end" and raw.text and not raw.calls
        if may_be_final and self._context.active.profile.reports_findings:
            from turngate.agent.findings import findings_text

            cwd = self._context.turn.settings.cwd
            if findings := await self._context.filesystem.run(findings_text, raw.text, cwd):
                return raw.with_text(findings)
        if may_be_final and self._schema:
            bare = unfenced(raw.text)
            if not (errors := await self._schema.errors_in(bare)):  # even if it looks like a call
                return raw.with_text(bare) if raw.text.strip() != bare else raw
        answer = self._within_terms(await self._repaired(raw, completed), completed)
        if answer.goes_on or answer.refusal:
            return answer
        if self._schema and errors:
            problem = "\n".join(["The answer does not fit the output schema.", *errors])
            answer.stumble = Stumble(problem, f"{_SCHEMA_NOW}\n{self._schema.text}")
            answer.misfits = True
        elif not answer.text and not self._may_be_silent:
            answer.stumble = NO_ANSWER
        return answer

    async def _repaired(self, raw: ModelAnswer, completed: Completed) -> ModelAnswer:
        repair = partial(
            read_answer,
            raw.entries,
            completed,
            tools=CallableTools(tool.spec for tool in self._view.offer.tools.values()),
            history=self._context.turn.history,
            sent_back=self._stumbles[-1].text.strip() if self._stumbles else "",
        )
        is_short = (raw.text or raw.calls) and estimate_tokens(raw.entries) < _READ_AT_ONCE_TOKENS
        return repair() if is_short else await asyncio.to_thread(repair)

    def _within_terms(self, answer: ModelAnswer, completed: Completed) -> ModelAnswer:
        """The answer without forbidden calls. A model that cannot let go of tools loses them."""
        terms = self._terms
        has_lost_call = completed.stop in ("cutCall", "badCall")
        is_calling = answer.calls or answer.stumble is WRITTEN_CALL or has_lost_call
        if is_calling and not terms.offers_tools:
            terms.leave_out_tools()
            stumble = Stumble(_STILL_CALLING, self._with_task(ANSWER_NOW))
            return replace(answer.without_calls(), stumble=stumble)
        if answer.stumble is MADE_UP_RESULT:
            if self._stumbles or not terms.offers_tools:
                terms.leave_out_tools()  # once they are retold, there is nothing to imitate
            advice = MADE_UP_RESULT.advice if terms.offers_tools else ANSWER_NOW
            answer.stumble = Stumble(MADE_UP_RESULT.problem, self._with_task(advice))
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
        self._progress.update(has_answer=not answer.goes_on)
        return self._progress.state.has_answer

    def check_end(self) -> None:
        """Fail a turn that hooks have ended before it had an answer in its schema."""
        if self._schema and not self._progress.state.has_answer:
            raise TurnFailedError("A hook ended the turn before an answer fitted outputSchema.")

    @property
    def _may_be_silent(self) -> bool:
        """Whether the model's last words can stand as its answer."""
        owes_answer = self._schema or self._stumbles or self._is_looping
        return self._has_spoken and not owes_answer

    def _send_back(self, stumble: Stumble, answer: ModelAnswer) -> None:
        if self._terms.withholds_schema and answer.misfits:
            self._terms.forbid_tools()  # the work is done, and the next request has the schema
            self._stumbles = []
        elif answer.has_sound_call:
            self._stumbles = []
        elif len(self._stumbles) == RETRIES:
            cause = "is stuck in a loop" if self._is_looping else "gave no usable answer"
            raise TurnFailedError(f"The model {cause} in {RETRIES + 1} tries. {stumble.problem}")
        else:
            self._stumbles.append(answer)
            self._context.thread.warn(f"{stumble.problem}\nThe model is asked again.")
        self._view.correct(f"{stumble.problem}\n{stumble.advice}")

    def _watch_for_loop(self, times: int) -> None:
        if times >= END_LOOP_AT:
            self._is_looping = True
            # Local servers show forbidden tools to the model, and a small window has little cache.
            if self._model.facts.is_small:
                self._terms.leave_out_tools()
            else:
                self._terms.forbid_tools()
            self._context.thread.warn("The model is in a loop, so it must answer without tools.")
            self._view.correct(self._with_task(f"{_END_LOOP}\n{ANSWER_NOW}"))
        elif times >= POINT_OUT_AT:
            self._view.correct(_REPEATED.format(times))

    def _with_task(self, advice: str) -> str:
        """The advice, and then the user's last words, which such a model has lost sight of."""
        said = filter(is_prompt, reversed(self._context.turn.history[self._view.first_seen :]))
        task = next((text_of(prompt.content) for prompt in said), "")
        return f"{advice} The request was:\n{clip(task, _TASK_CHARS)}" if task else advice
