"""Plans for what is written in Markdown: instructions, skills, commands, subagents and memory."""

import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomlkit

from turngate.importer.chats import project_cwd
from turngate.importer.plan import NO_EQUIVALENT, ImportPlan, ImportStep, NewFile
from turngate.importer.tool_limits import tool_limits
from turngate.skills.front_matter import parse_document
from turngate.skills.skill import EXTRAS, MAX_FILE_BYTES, MAX_NAME_CHARACTERS, parse_skill
from turngate.text import encodable

_ONLY_ON_REQUEST = "disable-model-invocation"
_SKILL_KEYS = {"name", "description", "metadata", "license", "version", _ONLY_ON_REQUEST}
_COMMAND_KEYS = {"name", "description", "argument-hint", "arguments", _ONLY_ON_REQUEST}
_SANDBOXES = {"acceptEdits": "workspace-write", "readOnly": "read-only", "plan": "read-only"}
_EFFORTS = {"max": "xhigh", **{each: each for each in ("low", "medium", "high", "xhigh")}}
_USAGE = {
    r"\$ARGUMENTS(?!\.?\w|\[)": "`$ARGUMENTS` stands for the user's words after the skill's name.",
    r"\$ARGUMENTS\[": "`$ARGUMENTS[N]` stands for the user's argument number N, counted from 0.",
    r"\{\{[^{}\n]+\}\}": "`{{...}}` stands for a value to take from the user's request.",
    r"!`": "Run each command written as !`command`, and read its output in its place.",
    r"(?<!\S)@[\w./~]": "Read each file that is named as `@path`.",
}


def instructions(plan: ImportPlan) -> None:
    """Plan to copy CLAUDE.md or .cursorrules to AGENTS.md."""
    paths = plan.paths
    if paths.is_cursor:
        sources = [paths.root / ".cursorrules"] if paths.cwd else []
    else:
        sources = [paths.root / "CLAUDE.md"] if paths.cwd else []
        sources.append(paths.folder / "CLAUDE.md")
        if paths.cwd and (local := paths.root / "CLAUDE.local.md").exists():
            plan.leave_out(local, "it is private, and AGENTS.md is shared; copy it by hand")
    rules = paths.folder / "rules"
    with plan.trying(rules):
        if paths.entries(rules):
            raise ValueError(f"{NO_EQUIVALENT}; move them to AGENTS.md")
    target = (paths.root if paths.cwd else paths.target) / "AGENTS.md"
    taken = None
    for source in sources:
        with plan.trying(source):
            if not paths.read(source).strip():
                continue
            if taken:
                raise ValueError(f"{taken} becomes AGENTS.md; add this one to it by hand")
            taken = source
            file = NewFile(target, source)
            if plan.is_new(file):
                plan.steps.append(ImportStep([str(source)], [file], target))


def skills(plan: ImportPlan) -> None:
    """Plan to copy each skill's folder."""
    paths = plan.paths
    seen = set()
    roots = ["skills", "skills-cursor"] if paths.is_cursor and not paths.cwd else ["skills"]
    for folder in (each for root in roots for each in paths.entries(paths.folder / root)):
        with plan.trying(folder):
            if folder.name in seen:
                raise ValueError("another skill has this name")
            seen.add(folder.name)
            _skill(plan, folder)


def _skill(plan: ImportPlan, folder: Path) -> None:
    paths = plan.paths
    source = folder / "SKILL.md"
    target = paths.skills / folder.name
    if not source.exists():
        raise ValueError("it holds no SKILL.md")
    main = NewFile(target / "SKILL.md", source)
    if not plan.is_new(main):
        return
    content = paths.read(source)
    parse_skill(content, str(source), folder.name, scope="user")
    fields = _fields(content)[0]
    left_out = _unused(fields, _SKILL_KEYS)
    found = paths.walk(folder, lambda path, why: left_out.append(encodable(f"{path}: {why}")))
    files = [NewFile(target / path.relative_to(folder), path) for path in found if path != source]
    plan.steps.append(
        ImportStep([folder.name], [*files, *_policy(fields, target), main], left_out=left_out)
    )


def commands(plan: ImportPlan) -> None:
    """Plan to turn each slash command into a skill."""
    top = plan.paths.folder / "commands"
    seen = set()
    for source in _markdown(plan, top):
        with plan.trying(source):
            command = "-".join(source.relative_to(top).with_suffix("").parts)
            name = _skill_name(command)
            if name in seen:
                raise ValueError(f"another command becomes the skill {name}; rename one")
            seen.add(name)
            fields, body = _fields(plan.paths.read(source))
            content = _command_skill(name, command, fields=fields, body=body)
            if len(content) > MAX_FILE_BYTES:
                raise ValueError(f"a skill holds at most {MAX_FILE_BYTES} bytes")
            main = NewFile(plan.paths.skills / name / "SKILL.md", content)
            if plan.is_new(main):
                files = [*_policy(fields, main.path.parent), main]
                left_out = _unused(fields, _COMMAND_KEYS)
                plan.steps.append(ImportStep([name], files, left_out=left_out, sources=[source]))


def _skill_name(command: str) -> str:
    name = "source-command-" + re.sub(r"[^\w-]+", "-", command)
    if len(name) <= MAX_NAME_CHARACTERS:
        return name
    return f"{name[: MAX_NAME_CHARACTERS - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _command_skill(name: str, command: str, *, fields: dict[str, Any], body: str) -> bytes:
    """The SKILL.md for a command, with notes on the placeholders that it uses."""
    if not body.strip():
        raise ValueError("it holds no text")
    description = _prose(fields.get("description")) or f"Use when asked for the /{command} command."
    notes = [note for pattern, note in _USAGE.items() if re.search(pattern, body)]
    if numbers := sorted(set(re.findall(r"\$(\d)\b", body))):
        named = ", ".join(f"`${number}`" for number in numbers)
        notes.append(f"{named}: the user's arguments by position, from ${min(numbers[0], '1')} on.")
    arguments = fields.get("arguments") or []
    for each in arguments if isinstance(arguments, list) else _prose(arguments).split():
        argument = each if isinstance(each, dict) else {"name": each}
        word = _prose(argument.get("name"))
        meaning = _prose(argument.get("description"))
        note = f"`$ARGUMENTS.{word}` or `${word}` stands for the user's argument `{word}`."
        notes.append(f"{note} {meaning}".strip())
    if hint := fields.get("argument-hint"):
        notes.append(f"The user gives the arguments as: {_prose(hint)}")
    usage = "".join(f"- {note}\n" for note in notes)
    usage = usage and f"How to read the instructions below:\n\n{usage}\n"
    quoted = json.dumps(description, ensure_ascii=False)
    return f"---\nname: {name}\ndescription: {quoted}\n---\n\n{usage}{body}".encode()


def subagents(plan: ImportPlan) -> None:
    """Plan to turn each subagent into one of Codex's agent files."""
    paths = plan.paths
    seen = set()
    for source in _markdown(plan, paths.folder / "agents"):
        with plan.trying(source):
            if source.stem in seen:
                raise ValueError("another subagent has this file name; rename one")
            seen.add(source.stem)
            fields, body = _fields(paths.read(source))
            role, left_out = _role(fields, body)
            text = tomlkit.dumps(role)
            file = NewFile(paths.target / "agents" / f"{source.stem}.toml", text.encode())
            if plan.is_new(file):
                step = ImportStep([role["name"]], [file], left_out=left_out, sources=[source])
                plan.steps.append(step)


def _role(fields: dict[str, Any], body: str) -> tuple[dict[str, Any], list[str]]:
    """The keys of a subagent's file, and a note on each field that is left out."""
    table = {key: _prose(fields.get(key)) for key in ("name", "description")}
    if not (all(table.values()) and body.strip()):
        raise ValueError("a subagent needs a `name`, a `description` and a body")
    used = {*table, "tools", "disallowedtools"}
    if effort := _EFFORTS.get(_prose(fields.get("effort"))):
        table["model_reasoning_effort"] = effort
        used.add("effort")
    if sandbox := _SANDBOXES.get(_prose(fields.get("permissionmode"))):
        table["sandbox_mode"] = sandbox
        used.add("permissionmode")
    if _prose(fields.get("readonly")).lower() == "true":
        table["sandbox_mode"] = "read-only"
        used.add("readonly")
    table["developer_instructions"] = body.strip().replace("\r\n", "\n")
    return table | tool_limits(fields), _unused(fields, used)


def memory(plan: ImportPlan) -> None:
    """Plan to copy each project's memory files to where Codex keeps imported ones."""
    paths = plan.paths
    resources = paths.target / "memories_v2/extensions/external_agent_import/resources"
    for project in [] if paths.cwd or paths.is_cursor else paths.entries(paths.folder / "projects"):
        top = project / "memory"
        target = resources / project.name
        files = []
        with plan.trying(top):
            for source in paths.walk(top, plan.leave_out):
                with plan.trying(source):
                    file = NewFile(target / source.relative_to(top), source)
                    if plan.is_new(file):
                        files.append(file)
            if files:
                scope = json.dumps({"cwd": project_cwd(paths, project)}).encode()
                files.insert(0, NewFile(target / "scope.json", scope))
                plan.steps.append(ImportStep([project.name], files, resources))


def _markdown(plan: ImportPlan, top: Path) -> list[Path]:
    found = plan.paths.walk(top, plan.leave_out)
    return [
        each for each in found if each.suffix.lower() == ".md" and each.stem.lower() != "readme"
    ]


def _fields(content: bytes) -> tuple[dict[str, Any], str]:
    """A document's front matter, with its keys in lower case, and its body."""
    fields, body = parse_document(content)
    return {key.lower(): value for key, value in (fields or {}).items()}, body


def _prose(value: Any) -> str:
    """A value as text, also one such as `[file]` that YAML took for a list."""
    if isinstance(value, list):
        return f"[{', '.join(map(_prose, value))}]"
    text = str(value or "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return " ".join(text.split())


def _unused(fields: dict[str, Any], used: Collection[str]) -> list[str]:
    return [f"`{_prose(key)}`: {NO_EQUIVALENT}" for key in fields if key not in used]


def _policy(fields: dict[str, Any], folder: Path) -> list[NewFile]:
    """The file that keeps the model from starting a skill which only the user could call on."""
    if _prose(fields.get(_ONLY_ON_REQUEST)).lower() != "true":
        return []
    return [NewFile(folder / EXTRAS, b"policy:\n  allow_implicit_invocation: false\n")]
