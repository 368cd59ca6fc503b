"""The tools that show the user a plan, and that ask them questions."""

from typing import Annotated, Literal

import msgspec

from turngate.protocol import questions as wire
from turngate.protocol.turns import PlanStep, PlanUpdated
from turngate.tools.call import ActiveCall
from turngate.tools.tool import about, tool
from turngate.turns.errors import ToolError

_ON_WIRE = {"in_progress": "inProgress"}


# These two have no docstring, because the model would read it in their schema.
class _Step(msgspec.Struct):
    step: str
    status: Literal["pending", "in_progress", "completed"]


class _Question(msgspec.Struct):
    id: str
    header: Annotated[str, about("A word or two.")]
    question: str
    options: Annotated[list[wire.Option], about("The user can always type another answer.")]


async def update_plan(call: ActiveCall, plan: list[_Step], explanation: str = "") -> str:
    """Show the user your checklist. Send all of it each time."""
    steps = [PlanStep(each.step, _ON_WIRE.get(each.status, each.status)) for each in plan]
    turn = call.context.turn
    updated = PlanUpdated(turn.thread_id, turn.id, plan=steps, explanation=explanation or None)
    call.context.thread.notify(updated)
    return "The user sees the new plan."


async def request_user_input(
    call: ActiveCall, questions: Annotated[list[_Question], msgspec.Meta(min_length=1)]
) -> str:
    """Ask the user up to three short questions and wait. Only for what you cannot find out."""
    turn = call.context.turn
    features = call.context.config.restrictions.features
    if turn.settings.mode != "plan" and not features.default_mode_request_user_input:
        raise ToolError("You can ask only in plan mode. Go on with your best judgement.")
    asked = [
        wire.UserQuestion(
            id=each.id, header=each.header, question=each.question, options=each.options or None
        )
        for each in questions
    ]
    request = wire.UserInputRequest(turn.thread_id, turn.id, item_id=call.id, questions=asked)
    answer = await call.ask(request, wire.UserInputAnswer, "waitingOnUserInput")
    if not (answer and answer.answers):
        raise ToolError("The user gave no answer. Go on with your best judgement, and say so.")
    return msgspec.json.encode(answer).decode()


UPDATE_PLAN = tool(update_plan)
REQUEST_USER_INPUT = tool(request_user_input)
