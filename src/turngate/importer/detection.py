"""Makes plans, and describes them as the items that a client chooses from. All of it blocks."""

from collections.abc import Callable, Collection, Iterator, Mapping

from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.importer import documents, hooks, plugins, settings
from turngate.importer.chats import recent_chats
from turngate.importer.paths import ImportPaths
from turngate.importer.plan import ImportPlan, Reported
from turngate.protocol.imports import (
    Details,
    DetectParams,
    History,
    ImportableSession,
    ItemType,
    MarketPlugins,
    MigrationItem,
    Named,
)

_KINDS: dict[ItemType, tuple[str, Callable[[ImportPlan], None]]] = {
    "CONFIG": ("settings", settings.config),
    "SKILLS": ("skills", documents.skills),
    "AGENTS_MD": ("instructions", documents.instructions),
    "PLUGINS": ("plugins, for use in every folder,", plugins.plugins),
    "MCP_SERVER_CONFIG": ("MCP servers", settings.mcp_servers),
    "SUBAGENTS": ("subagents", documents.subagents),
    "HOOKS": ("hooks", hooks.hooks),
    "COMMANDS": ("commands, as skills,", documents.commands),
    "MEMORY": ("memory files", documents.memory),
}
_NAMED: dict[ItemType, str] = {
    "SKILLS": "skills",
    "MCP_SERVER_CONFIG": "mcp_servers",
    "SUBAGENTS": "subagents",
    "HOOKS": "hooks",
    "COMMANDS": "commands",
}
_DESCRIBED_OMISSIONS = 10


def _plan(paths: ImportPaths, kind: ItemType, chosen: Collection[str] | None = None) -> ImportPlan:
    """The plan for one type of item. Raises `ConfigError` if it needs a broken config.toml."""
    plan = ImportPlan(paths, chosen)
    with plan.trying(paths.folder):
        _KINDS[kind][1](plan)
    return plan


def chosen_plan(paths: ImportPaths, item: MigrationItem) -> ImportPlan:
    """The plan for the names in an item's details, or for all if it has none."""
    chosen = _chosen_names(item)
    plan = _plan(paths, item.item_type, chosen)
    if chosen is not None:
        plan.steps = [step for step in plan.steps if step.names[0] in chosen]
    return plan


def _chosen_names(item: MigrationItem) -> set[str] | None:
    """The names that an item picks, or None if it takes all of its type."""
    if not (details := item.details):
        return None
    if item.item_type == "PLUGINS":
        return {
            f"{name}@{at.marketplace_name}" for at in details.plugins for name in at.plugin_names
        }
    if field := _NAMED.get(item.item_type):
        return {each.name for each in getattr(details, field)}
    return {*details.memory} if item.item_type == "MEMORY" else None


def detect(
    home: Home,
    params: DetectParams,
    with_memory: bool,
    stamps: Mapping[str, str | None],
    histories: list[History],
) -> list[MigrationItem]:
    """The items that could be imported.

    One with nothing to import is listed only until an import has reported why.
    """
    items = []
    reported = set(_reported(histories))
    for paths in _places(home, params):
        for kind, (noun, _) in _KINDS.items():
            if kind == "MEMORY" and not with_memory:
                continue
            try:
                plan = _plan(paths, kind)
            except ConfigError as error:
                text = f"Repair {error.place} to import {noun} from {paths.folder}: {error.problem}"
                items.append(MigrationItem(kind, text, paths.cwd))
                continue
            if plan.steps or any((paths.cwd, why) not in reported for _, why in plan.omissions):
                text = _described(plan, noun, bool(plan.steps))
                items.append(MigrationItem(kind, text, cwd=paths.cwd, details=_details(kind, plan)))
        if not paths.cwd:
            items += _chats(ImportPlan(paths), params, stamps=stamps, reported=reported)
    return items


def _reported(histories: list[History]) -> Iterator[tuple[str | None, str]]:
    """The folder and the message of each omission that these imports have told of."""
    for history in histories:
        yield from ((each.cwd, each.message) for each in history.failures)
        for each in history.successes:
            yield from ((each.cwd, f"{each.source}: {note}") for note in each.left_out)


def _places(home: Home, params: DetectParams) -> list[ImportPaths]:
    places = {}
    for cwd in [None] * params.include_home + [*filter(None, params.cwds or [])]:
        try:
            paths = ImportPaths(home, params.migration_source, cwd)
        except ValueError:
            continue  # the home or no folder at all, so no repository
        places[paths.cwd] = paths
    return list(places.values())


def _chats(
    plan: ImportPlan, params: DetectParams, *, stamps: Mapping[str, str | None], reported: Reported
) -> Iterator[MigrationItem]:
    sessions = list[ImportableSession]()
    hidden = 0
    with plan.trying(plan.paths.folder):
        sessions, hidden = recent_chats(plan, params, stamps=stamps, reported=reported)
    if hidden:
        plan.leave_out(f"{hidden} older chats", "raise maxSessionAgeDays or maxSessions for them")
    if sessions:
        text = _described(plan, "chats", True)
        yield MigrationItem("SESSIONS", text, details=Details(sessions=sessions))


def _described(plan: ImportPlan, noun: str, any_work: bool) -> str:
    text = f"Import {noun} from" if any_work else "Nothing to import from"
    notes = [each.message for each in plan.omissions]
    notes += [f"{step.names[0]}: {note}" for step in plan.steps for note in step.left_out]
    if (more := len(notes) - _DESCRIBED_OMISSIONS) > 0:
        notes[_DESCRIBED_OMISSIONS:] = [f"and {more} more"]
    return f"{text} {plan.paths.folder}" + (f". Left out: {'; '.join(notes)}" if notes else "")


def _details(kind: ItemType, plan: ImportPlan) -> Details | None:
    names = [name for step in plan.steps for name in step.names]
    details = Details()
    if kind == "PLUGINS":
        markets: dict[str, list[str]] = {}
        for name, _, market in (each.partition("@") for each in names):
            markets.setdefault(market, []).append(name)
        details.plugins = [MarketPlugins(market, names) for market, names in markets.items()]
    elif kind == "MEMORY":
        details.memory = names
    elif kind in _NAMED:
        setattr(details, _NAMED[kind], [Named(name) for name in names])
    else:
        return None
    return details
