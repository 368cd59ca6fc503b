"""The terms of a turn's next request: whether tools may be called, the schema and the goal."""

import enum
from typing import TYPE_CHECKING

from msgspec.structs import replace

from turngate.agent.model import TurnModel
from turngate.agent.model_view import ModelView
from turngate.providers.model import ModelRequest
from turngate.tools.context import StateNote, TurnContext
from turngate.turns.goal import must_wrap_up

if TYPE_CHECKING:
    from turngate.agent.output_schema import OutputSchema

ANSWER_NOW = "No more tools will run. Answer from the results above, and say what is left undone."
_GOAL_TOPIC = "the goal"
_GOAL = "This thread has a goal, which takes as many turns as it needs:"
_BUDGET_ENDED = "The goal's token budget allows no more work."
_SCHEMA_AHEAD = "When your work is done, your final answer must be JSON alone, in this schema:"


class _Tools(enum.Enum):
    """What requests say of the tools. Only leaving them out costs the provider's cache."""

    OFFERED = enum.auto()
    FORBIDDEN = enum.auto()
    LEFT_OUT = enum.auto()


class Terms:
    """What one turn's model may do in its next answer, and what form that must have."""

    def __init__(self, context: TurnContext, *, model: TurnModel, view: ModelView) -> None:
        self._context = context
        self._model = model
        self._view = view
        self._tools = _Tools.OFFERED
        self.schema: OutputSchema | None = None
        if (schema := context.turn.output_schema) is not None:
            from turngate.agent import output_schema

            self.schema = output_schema.OutputSchema(schema, context.launcher)

    @property
    def offers_tools(self) -> bool:
        return self._tools is _Tools.OFFERED

    @property
    def forbids_tools(self) -> bool:
        """Whether requests list the tools, and say that none may be called."""
        return self._tools is _Tools.FORBIDDEN

    @property
    def withholds_schema(self) -> bool:
        """Whether the model works without the schema for now, since that would rule out calls."""
        return self.offers_tools and self._view.offer.can_act and self._model.schema_bars_calls

    def offer_tools(self) -> None:
        self._tools = _Tools.OFFERED

    def forbid_tools(self) -> None:
        self._tools = _Tools.FORBIDDEN

    def leave_out_tools(self) -> None:
        self._tools = _Tools.LEFT_OUT

    def update_state(self) -> None:
        """Keep the schema and the goal in view, and forbid tools once the goal's budget ends."""
        context = self._context
        if self.schema and self.withholds_schema:
            note = StateNote(f"{_SCHEMA_AHEAD}\n{self.schema.text}")
            context.state["the schema of your answer"] = note
        is_over = must_wrap_up(context.thread)
        goal = context.thread.agenda.goal if is_over else context.thread.agenda.active_goal
        if goal and context.active.profile.pursues_goal:
            context.state[_GOAL_TOPIC] = StateNote(f"{_GOAL}\n{goal.objective}", "user")
        else:
            context.state.pop(_GOAL_TOPIC, None)
        if self.offers_tools and is_over:
            self.forbid_tools()
            self._view.correct(f"{_BUDGET_ENDED}\n{ANSWER_NOW}")

    def applied_to(self, request: ModelRequest) -> ModelRequest:
        """A request with the schema and the use of tools that apply now."""
        if self._tools is _Tools.LEFT_OUT:
            from turngate.agent.retelling import retold

            request = replace(request, tools=(), history=retold(request.history))
        return replace(
            request,
            tool_choice="none" if self.forbids_tools else "auto",
            output_schema=None if self.withholds_schema else self._context.turn.output_schema,
        )
