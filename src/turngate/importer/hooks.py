"""The plan for hooks. They arrive untrusted, since trust is kept in config.toml."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from turngate.hooks.events import EVENTS
from turngate.importer.place import Place
from turngate.importer.plan import NO_EQUIVALENT, NewFile, Plan, Step
from turngate.protocol.wire import Json

_CURSOR_EVENTS: dict[str, str] = {event.wire_name: name for name, event in EVENTS.items()}
_CURSOR_EVENTS["beforeSubmitPrompt"] = "UserPromptSubmit"
_CARRIED = ("type", "command", "timeout", "statusMessage")
_CHANGES_WHEN_IT_RUNS = ("async", "asyncRewake", "if", "once", "args")


class _Group(msgspec.Struct):
    hooks: list[Json]
    matcher: str | None = None


class _Handler(msgspec.Struct, rename="camel", omit_defaults=True):
    command: str
    timeout: int | None = None
    status_message: str | None = None


def hooks(plan: Plan) -> None:
    place, events, left_out = plan.place, dict[str, list[Json]](), list[str]()
    scripts, moved = _scripts(plan)
    for event, matcher, handlers in _groups(plan):
        kept = []
        for handler in handlers:
            with plan.trying(f"a {event} hook"):
                kept.append(_converted(place, handler, moved))
                unused = (key for key in handler if key not in _CARRIED)
                left_out += [f"`{key}` of a {event} hook: {NO_EQUIVALENT}" for key in unused]
        if kept and (not plan.chosen or event in plan.chosen):
            group = {"hooks": kept} if matcher is None else {"matcher": matcher, "hooks": kept}
            events.setdefault(event, []).append(group)
    content = json.dumps({"hooks": events}, indent=2, ensure_ascii=False) + "\n"
    file = NewFile(place.target / "hooks.json", content.encode())
    with plan.trying(f"the hooks of {place.folder}"):
        if events and plan.is_new(file):
            plan.steps.append(Step([*events], [*scripts, file], None, left_out, _sources(place)))


def _sources(place: Place) -> list[Path]:
    if place.is_cursor:
        return [place.folder / "hooks.json"]
    return place.settings_files[: 2 if place.private_settings.get("hooks") else 1]


def _groups(plan: Plan) -> Iterator[tuple[str, str | None, list[Json]]]:
    place, tables = plan.place, plan.place.settings
    if place.is_cursor:
        tables = []
        with plan.trying(place.folder / "hooks.json"):
            tables = [place.read_json(place.folder / "hooks.json")]
    switches = [table["disableAllHooks"] for table in tables if "disableAllHooks" in table]
    for table in tables:
        with plan.trying(f"the hooks of {place.folder}"):
            if table.get("hooks") and switches[-1:] == [True]:
                raise ValueError("`disableAllHooks` switches them off")
            for name, listed in msgspec.convert(table.get("hooks") or {}, Json).items():
                with plan.trying(f"the {name} hooks"):
                    yield from _event_groups(place, name, listed)


def _event_groups(place: Place, name: str, listed: Any) -> list[tuple[str, str | None, list[Json]]]:
    event = _CURSOR_EVENTS.get(name) if place.is_cursor else name
    if listed and event not in EVENTS:
        raise ValueError("turngate has no such event")
    groups = msgspec.convert(listed or [], list[Json])
    if place.is_cursor:
        groups = [{"matcher": each.pop("matcher", None), "hooks": [each]} for each in groups]
    return [
        (str(event), each.matcher, each.hooks) for each in msgspec.convert(groups, list[_Group])
    ]


def _converted(place: Place, handler: Json, moved: bool) -> Json:
    if (kind := handler.get("type", "command")) != "command":
        raise ValueError(f"only command hooks are imported, and this is of type `{kind}`")
    if key := next((key for key in _CHANGES_WHEN_IT_RUNS if handler.get(key)), None):
        raise ValueError(f"it would run differently without `{key}`, and {NO_EQUIVALENT}")
    checked = msgspec.convert(handler, _Handler, strict=False)
    checked.command = _repointed(place, checked.command, moved)
    return {"type": "command", **msgspec.to_builtins(checked)}


def _scripts(plan: Plan) -> tuple[list[NewFile], bool]:
    """The scripts to copy, and whether that is all of them. If not, hooks keep the originals."""
    place, problems = plan.place, len(plan.omissions)
    top, files = place.folder / "hooks", []
    with plan.trying(top):
        for source in place.walk(top, plan.leave_out):
            file = NewFile(place.target / "hooks" / source.relative_to(top), source)
            files += [file] if plan.is_new(file) else []
    moved = len(plan.omissions) == problems and top.is_dir()
    return files if moved else [], moved


def _repointed(place: Place, command: str, moved: bool) -> str:
    """With each path into the folder of scripts leading to where they are now."""
    start, old = r"""(?<![^\s"'=;&|(])""", re.escape(f"{place.folder.name}/hooks/")
    if place.cwd:
        root = rf'(?:\.|"?\$\{{?(?:CLAUDE|CURSOR)_PROJECT_DIR\}}?"?|{re.escape(place.cwd)})/'
        return (
            re.sub(f"{start}((?:{root})?){old}", r"\1.codex/hooks/", command) if moved else command
        )
    pattern = rf'(?:~|"\$HOME"|\$HOME|\$\{{HOME\}}|{re.escape(str(place.root))})/{old}'
    if place.is_cursor:  # it runs the user's hooks in its own folder
        pattern += r"|(?:\./)?hooks/"
    folder = f"{place.target if moved else place.folder}/hooks/"

    def quoted(found: re.Match[str]) -> str:
        before = command[: found.start()]
        quote = next((mark for mark in "\"'" if before.count(mark) % 2), "")
        safe = shlex.quote(folder)
        return safe if safe == folder else f"{quote}{safe}{quote}"

    return re.sub(f"{start}(?:{pattern})", quoted, command) if moved or place.is_cursor else command
