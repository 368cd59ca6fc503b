"""The skills that prompts name.

Their text joins the history only once the prompts have passed their hooks. Until then the turn
keeps the names, so that a restart in between drops no skill.
"""

from typing import NamedTuple

from turngate.agent.cut_work import checksum
from turngate.agent.state_notes import is_prompt
from turngate.protocol.items import SkillInput
from turngate.providers.history import Entry, Message, Text
from turngate.skills.skill_set import SkillSet
from turngate.threads.input import Input
from turngate.tools.context import TurnContext

_NOTE = "named skills"


class Naming(NamedTuple):
    """What one prompt says about skills."""

    prompt: int
    """The checksum of its message."""
    text: str
    chosen: list[tuple[str, str]]
    """The name and the path of each skill that is a part of it."""

    @property
    def may_name_one(self) -> bool:
        return bool(self.chosen) or "$" in self.text


def namings(inputs: list[Input]) -> list[Naming]:
    return [
        Naming(
            checksum(given.entries[-1]),
            given.text,
            [(part.name, part.path) for part in given.parts if isinstance(part, SkillInput)],
        )
        for given in inputs
    ]


def take_input(context: TurnContext) -> list[Input]:
    """Take the waiting input, and keep what it names until `add_skills`."""
    inputs = context.turn.take_input()
    if due := [each for each in namings(inputs) if each.may_name_one]:
        context.active.progress.keep(_NOTE, due)
    return inputs


def left_by_a_cut(context: TurnContext) -> list[Naming]:
    """What an earlier process has kept, of the prompts that no hook has blocked."""
    if not (due := context.active.progress.kept(_NOTE, list[Naming])):
        return []
    prompts = {checksum(entry) for entry in context.turn.history if is_prompt(entry)}
    return [each for each in due if each.prompt in prompts]


async def add_skills(context: TurnContext, skills: SkillSet, due: list[Naming]) -> list[Entry]:
    """Add the text of the named skills to the history, all in one step. Gives those entries."""
    added: list[Entry] = []
    for naming in due:
        invoked = await skills.invoked([naming.text], naming.chosen, context.filesystem)
        context.telemetry.prompt(naming.text, [each.skill for each in invoked])
        added += [Message("user", [Text(each.text)], topic="skill") for each in invoked]
    context.turn.remember(*added)
    if any(each.may_name_one for each in due):
        context.active.progress.keep(_NOTE, [])
    return added
