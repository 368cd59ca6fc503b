"""Chooses which of our own tools a turn has.

The mode and the sandbox have no part in that, since another list would lose the provider's cache.
A tool that they rule out refuses its calls.
"""

import re

from turngate.config.model_catalog import catalog_allows_shell
from turngate.tools.client_facing import REQUEST_USER_INPUT, UPDATE_PLAN
from turngate.tools.context import TurnContext
from turngate.tools.editing import APPLY_PATCH, EDIT_FILE, WRITE_FILE
from turngate.tools.free_form import with_free_form_patches
from turngate.tools.permission_requests import REQUEST_PERMISSIONS
from turngate.tools.reading import READ_FILE, VIEW_IMAGE
from turngate.tools.shell import EXEC_COMMAND, WRITE_STDIN
from turngate.tools.spawning import spawning_tool
from turngate.tools.tool import Tool

_TRAINED_ON_PATCHES = re.compile(r"\b(gpt-([5-9]|[12]\d\b)|codex)", re.IGNORECASE)
"""The models that read with commands and edit with `apply_patch`, under any gateway's prefix."""


async def built_in_tools(context: TurnContext) -> list[Tool]:
    settings = context.turn.settings
    model = context.active.profile.model(settings, context.config)
    tools = []
    if settings.has_workspace:
        catalog = context.config.restrictions.model_catalog_json
        filesystem = context.config.filesystem_for("model_catalog_json")
        if not catalog or await filesystem.run(catalog_allows_shell, catalog, model):
            tools += [EXEC_COMMAND, WRITE_STDIN, READ_FILE]
        tools.append(VIEW_IMAGE)
        if not (context.active.profile.read_only or settings.only_reads):
            tools += [APPLY_PATCH, EDIT_FILE, WRITE_FILE]
            tools += [REQUEST_PERMISSIONS] if EXEC_COMMAND in tools else []
    if context.active.profile.has_outside_tools:
        tools += [UPDATE_PLAN, REQUEST_USER_INPUT]
        if context.thread.agenda.goal or context.config.restrictions.features.goals:
            from turngate.tools.goal_tools import goal_tools  # most threads never load it

            tools += goal_tools(context)
    if context.may_spawn and settings.has_workspace:
        tools.append(spawning_tool(context))
    allows = context.config.restrictions.allows_tool
    tools = [tool for tool in tools if allows(tool.spec.name)]
    if not _TRAINED_ON_PATCHES.search(model):
        return tools
    needless = [READ_FILE] if EXEC_COMMAND in tools else []
    needless += [EDIT_FILE, WRITE_FILE] if APPLY_PATCH in tools else []
    return with_free_form_patches([tool for tool in tools if tool not in needless])
