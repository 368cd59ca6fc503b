"""The skills and the AGENTS.md files that a turn starts with, as they are on disk now.

While neither changes, one trip to a thread shows that what the last turn found still holds.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from turngate.agent.project_docs import Kept, ProjectDocs, Search, Stamps, read_docs, resolve_docs
from turngate.exec.files import DiskFiles
from turngate.providers.facts import ModelFacts
from turngate.skills.catalog import Skills
from turngate.skills.skill_set import SkillSet
from turngate.tools.context import TurnContext

_DOCS_PERCENT = 25
"""The share of the window that AGENTS.md files may take together."""
_kept_docs = Kept[ProjectDocs]()


class Guidance(NamedTuple):
    """What the user's and the project's files tell the model."""

    skills: SkillSet
    docs: ProjectDocs


async def load_guidance(context: TurnContext, facts: ModelFacts, catalog: Skills) -> Guidance:
    settings = context.turn.settings
    config = context.config
    room = facts.share(_DOCS_PERCENT, most=config.settings.project_doc_max_bytes)
    skills: SkillSet | None = None
    docs: ProjectDocs | None = None
    if isinstance(context.environment, DiskFiles):
        last_skills = catalog.last(settings.cwd, config, settings.disabled_plugin_ids)
        last_docs = _kept_docs.last(config, _terms(context, room))
        if last_skills or last_docs:
            skills, docs = await context.check_disk(partial(_unchanged, last_skills, last_docs))

    skills = skills or await catalog.load(
        settings.cwd,
        config,
        disabled_plugin_ids=settings.disabled_plugin_ids,
        files=context.environment,
    )
    if context.has_path_rules and skills.skills:
        skills = await context.filesystem.run(_without_denied, skills, context)
    return Guidance(skills, docs or await _load_docs(context, room))


def _terms(context: TurnContext, room: int) -> tuple[object, ...]:
    """All that decides a turn's documents, beside the configuration and the disk."""
    settings = context.turn.settings
    return settings.cwd, settings.has_workspace, context.has_path_rules, room


def _unchanged(
    skills: SkillSet | None, docs: Search[ProjectDocs] | None
) -> tuple[SkillSet | None, ProjectDocs | None]:
    """Each of the two if it still holds, and otherwise None. It blocks."""
    return (
        skills if skills and skills.is_current() else None,
        docs.result if docs and docs.stamps.are_current() else None,
    )


def _without_denied(skills: SkillSet, context: TurnContext) -> SkillSet:
    """The skills that the path rules let the model read. It blocks."""
    if not (context.sandbox and context.sandbox.has_denials):
        return skills
    may_read = context.sandbox.layout().may_read
    return skills.without(each.path for each in skills.skills if not may_read(Path(each.path)))


async def _load_docs(context: TurnContext, room: int) -> ProjectDocs:
    """Read the documents, and keep them for later turns if only a stamp can change them."""
    config = context.config
    stamps = Stamps()
    docs = ProjectDocs({}, [], [])
    found = await context.filesystem.run(
        resolve_docs, context.home, context.turn.settings, config, context.environment, stamps
    )
    may_be_hidden = context.has_path_rules or any(doc.is_link for doc in found)
    if found:
        sandbox = context.reading_sandbox if may_be_hidden else None
        docs = await context.filesystem.run(
            read_docs, found, context.home, config, place=context.place, room=room, sandbox=sandbox
        )
    if isinstance(context.environment, DiskFiles) and not (may_be_hidden or docs.left_out):
        _kept_docs.keep(config, _terms(context, room), stamps, docs)
    return docs
