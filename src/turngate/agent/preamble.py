"""The state that a turn tells its model: instructions, permissions, skills and the environment.

It is checked anew for each turn. `state_notes.py` puts what has changed into the history.
"""

import time
from pathlib import Path

from turngate.agent import prompts
from turngate.agent.base_instructions import instructions_from_file
from turngate.agent.guidance import Guidance
from turngate.agent.permissions import permissions
from turngate.agent.state_notes import retract
from turngate.providers.facts import ModelFacts
from turngate.skills.skill_set import CATALOG_CHARACTERS
from turngate.text import encodable, escape_markup
from turngate.tools.context import StateNote, TurnContext

_SKILLS_PERCENT = 5
"""The share of the window that the list of skills may take."""
_DEVELOPER = "the developer's instructions"


async def load_state(context: TurnContext, facts: ModelFacts, guidance: Guidance) -> None:
    """Fill in `context.state`, and retract what a project may no longer tell the model."""
    settings = context.turn.settings
    config = context.config
    context.launcher.note_projects(settings.workspace_roots)
    context.base_instructions = settings.base_instructions or await instructions_from_file(context)
    skills, docs = guidance
    if problems := [*config.trust_warnings, *docs.problems]:
        context.thread.warn("\n".join(problems))

    mode = settings.mode_instructions or (prompts.PLAN_MODE if settings.mode == "plan" else None)
    told = config.restrictions
    tells_permissions = settings.has_workspace and told.include_permissions_instructions
    tells_skills = settings.has_workspace and told.skills.include_instructions
    skill_chars = facts.share(_SKILLS_PERCENT, most=CATALOG_CHARACTERS)
    rules = {
        _DEVELOPER: settings.developer_instructions or config.settings.developer_instructions,
        "your permissions": await permissions(context, facts) if tells_permissions else None,
        f"{settings.mode} mode": mode if told.include_collaboration_mode_instructions else None,
        "the list of skills": skills.catalog_text(skill_chars) if tells_skills else None,
    }
    context.state.update({topic: StateNote(text) for topic, text in rules.items() if text})
    for path, text in docs.texts.items():
        tagged = f'<instructions from="{escape_markup(encodable(path))}">\n{text}\n</instructions>'
        context.state[_doc_topic(path)] = StateNote(tagged, "user")
    # A small model copies the folder into every path, and takes the note for the task.
    if told.include_environment_context and not facts.is_small:
        context.state["the environment"] = StateNote(_environment(context), "user")

    barred = [*map(_doc_topic, docs.left_out)]
    if config.trust == "untrusted":
        barred.append(_doc_topic(config.project_root or Path(settings.cwd)) + "/")
    if config.trust_warnings:  # they may have come from the project's settings
        barred.append(_DEVELOPER)
    if barred:
        retract(context, *barred)


def _doc_topic(path: Path) -> str:
    return f"the instructions from {escape_markup(encodable(path))}"


def _environment(context: TurnContext) -> str:
    facts = {}
    if context.config.restrictions.include_environment_context_time:
        facts = {"date": time.strftime("%Y-%m-%d"), "timezone": time.strftime("%Z")}
    if context.turn.settings.has_workspace:
        shell = context.place.shell(context.environ)
        facts = {"cwd": context.turn.settings.cwd, "shell": shell, **facts}
    lines = "".join(
        f"<{name}>{escape_markup(value, quote=False)}</{name}>\n" for name, value in facts.items()
    )
    return f"<environment>\n{lines}</environment>"
