"""The plan for hooks. They arrive untrusted, since trust is kept in config.toml."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from turngate.hooks.events import EVENTS
from turngate.hooks.hook import HookGroup
from turngate.importer.paths import ImportPaths
from turngate.importer.plan import NO_EQUIVALENT, ImportPlan, ImportStep, NewFile
from turngate.protocol.wire import Json

_CURSOR_EVENTS: dict[str, str] = {event.wire_name: name for name, event in EVENTS.items()}
_CURSOR_EVENTS["beforeSubmitPrompt"] = "UserPromptSubmit"
_WORD_START = r"""(?<![^\s"'=;&|(])"""
_CARRIED = ("type", "command", "timeout", "statusMessage")
_CHANGES_WHEN_IT_RUNS = ("async", "asyncRewake", "if", "once", "args")


class _Handler(msgspec.Struct, rename="camel", omit_defaults=True):
    """The keys of a command hook that carry over."""

    command: str
    timeout: int | None = None
    status_message: str | None = None


def hooks(plan: ImportPlan) -> None:
    """Plan to write hooks.json, and to copy the scripts that its hooks run."""
    paths = plan.paths
    events = dict[str, list[Json]]()
    left_out = list[str]()
    scripts, moved = _scripts(plan)
    for event, matcher, handlers in _groups(plan):
        kept = []
        for handler in handlers:
            with plan.trying(f"a {event} hook"):
                kept.append(_converted(paths, handler, moved))
                unused = (key for key in handler if key not in _CARRIED)
                left_out += [f"`{key}` of a {event} hook: {NO_EQUIVALENT}" for key in unused]
        if kept and (not plan.chosen or event in plan.chosen):
            group = {"hooks": kept} if matcher is None else {"matcher": matcher, "hooks": kept}
            events.setdefault(event, []).append(group)
    content = json.dumps({"hooks": events}, indent=2, ensure_ascii=False) + "\n"
    file = NewFile(paths.target / "hooks.json", content.encode())
    with plan.trying(f"the hooks of {paths.folder}"):
        if events and plan.is_new(file):
            plan.steps.append(
                ImportStep([*events], [*scripts, file], left_out=left_out, sources=_sources(paths))
            )


def _sources(paths: ImportPaths) -> list[Path]:
    if paths.is_cursor:
        return [paths.folder / "hooks.json"]
    return paths.settings_files[: 2 if paths.private_settings.get("hooks") else 1]


def _groups(plan: ImportPlan) -> Iterator[tuple[str, str | None, list[Json]]]:
    """The event, the matcher and the handlers of each group of the other agent's hooks."""
    paths = plan.paths
    tables = paths.settings
    if paths.is_cursor:
        tables = []
        with plan.trying(paths.folder / "hooks.json"):
            tables = [paths.read_json(paths.folder / "hooks.json")]
    switches = [table["disableAllHooks"] for table in tables if "disableAllHooks" in table]
    for table in tables:
        with plan.trying(f"the hooks of {paths.folder}"):
            if table.get("hooks") and switches[-1:] == [True]:
                raise ValueError("`disableAllHooks` switches them off")
            for name, listed in msgspec.convert(table.get("hooks") or {}, Json).items():
                with plan.trying(f"the {name} hooks"):
                    yield from _event_groups(paths, name, listed)


def _event_groups(
    paths: ImportPaths, name: str, listed: Any
) -> list[tuple[str, str | None, list[Json]]]:
    event = _CURSOR_EVENTS.get(name) if paths.is_cursor else name
    if listed and event not in EVENTS:
        raise ValueError("turngate has no such event")
    groups = msgspec.convert(listed or [], list[Json])
    if paths.is_cursor:
        groups = [{"matcher": each.pop("matcher", None), "hooks": [each]} for each in groups]
    return [
        (str(event), each.matcher, each.hooks) for each in msgspec.convert(groups, list[HookGroup])
    ]


def _converted(paths: ImportPaths, handler: Json, moved: bool) -> Json:
    if (kind := handler.get("type", "command")) != "command":
        raise ValueError(f"only command hooks are imported, and this is of type `{kind}`")
    if key := next((key for key in _CHANGES_WHEN_IT_RUNS if handler.get(key)), None):
        raise ValueError(f"it would run differently without `{key}`, and {NO_EQUIVALENT}")
    checked = msgspec.convert(handler, _Handler, strict=False)
    checked.command = _repointed(paths, checked.command, moved)
    return {"type": "command", **msgspec.to_builtins(checked)}


def _scripts(plan: ImportPlan) -> tuple[list[NewFile], bool]:
    """The scripts to copy, and whether that is all of them. If not, hooks keep the originals."""
    paths = plan.paths
    problems = len(plan.omissions)
    top = paths.folder / "hooks"
    files = []
    with plan.trying(top):
        for source in paths.walk(top, plan.leave_out):
            file = NewFile(paths.target / "hooks" / source.relative_to(top), source)
            if plan.is_new(file):
                files.append(file)
    moved = len(plan.omissions) == problems and top.is_dir()
    return files if moved else [], moved


def _repointed(paths: ImportPaths, command: str, moved: bool) -> str:
    """The command, with each path into the folder of scripts leading to where they are now."""
    if not moved and (paths.cwd or not paths.is_cursor):
        return command
    old = re.escape(f"{paths.folder.name}/hooks/")
    if paths.cwd:
        root = rf'(?:\.|"?\$\{{?(?:CLAUDE|CURSOR)_PROJECT_DIR\}}?"?|{re.escape(paths.cwd)})/'
        return re.sub(f"{_WORD_START}((?:{root})?){old}", r"\1.codex/hooks/", command)
    pattern = rf'(?:~|"\$HOME"|\$HOME|\$\{{HOME\}}|{re.escape(str(paths.root))})/{old}'
    if paths.is_cursor:  # it runs the user's hooks in its own folder
        pattern += r"|(?:\./)?hooks/"
    folder = f"{paths.target if moved else paths.folder}/hooks/"

    def quoted(found: re.Match[str]) -> str:
        before = command[: found.start()]
        quote = next((mark for mark in "\"'" if before.count(mark) % 2), "")
        safe = shlex.quote(folder)
        return safe if safe == folder else f"{quote}{safe}{quote}"

    return re.sub(f"{_WORD_START}(?:{pattern})", quoted, command)
