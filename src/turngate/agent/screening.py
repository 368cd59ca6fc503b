"""Puts the user's prompts to their hooks, and takes those that are blocked out of the history."""

from turngate.agent.transcript import estimate_tokens
from turngate.hooks.runner import Hooks
from turngate.providers.history import Entry, Message, text_of
from turngate.threads.input import Input
from turngate.threads.turn import Turn

_EVENT = "UserPromptSubmit"


async def screen(turn: Turn, hooks: Hooks, inputs: list[Input]) -> list[Input]:
    """Returns the inputs that may go on to the model."""
    return [
        given
        for given in inputs
        if not given.parts or await _passes(turn, hooks, given.text, given.entries)
    ]


async def screen_leftovers(turn: Turn, hooks: Hooks, inputs: list[Input]) -> int:
    """An interrupt or a crash may have left a prompt in the history before its hooks had run.

    Returns how many entries it takes out.
    """
    if not hooks.has(_EVENT):
        return 0
    fresh, unanswered = {id(entry) for given in inputs for entry in given.entries}, []
    for entry in (each for each in reversed(turn.history) if id(each) not in fresh):
        if not isinstance(entry, Message) or entry.role == "assistant" or entry.topic == "summary":
            break
        if entry.role == "user" and not entry.topic:
            unanswered.append(entry)
    passed = [
        await _passes(turn, hooks, text_of(each.content), [each]) for each in unanswered[::-1]
    ]
    return passed.count(False)


async def _passes(turn: Turn, hooks: Hooks, prompt: str, entries: list[Entry]) -> bool:
    if not (await hooks.fire(_EVENT, prompt=prompt)).objection:
        return True
    blocked = set(map(id, entries))
    rest = [entry for entry in turn.history if id(entry) not in blocked]
    turn.restart_history(rest, estimate_tokens(rest))
    return False
