"""The roles of sub-agents: the built-in ones, each `agents/*.toml` and `[agents.NAME]`."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from turngate.config.document import TomlDocument, read_file
from turngate.config.errors import ConfigError
from turngate.protocol.policy import SandboxMode
from turngate.protocol.wire import Json

DEFAULT_ROLE = "default"
_Name = Annotated[str, Meta(pattern=r"\S", max_length=100)]


class AgentRole(Struct, frozen=True, kw_only=True):
    """A kind of sub-agent, with its keys named as in its file."""

    name: _Name
    description: str = ""
    """Tells the parent's model when to choose it."""
    developer_instructions: str = ""
    model: str = ""
    model_provider: str = ""
    model_reasoning_effort: str = ""
    sandbox_mode: SandboxMode | None = None
    nickname_candidates: list[_Name] = field(default_factory=list)
    others: Json = field(default_factory=dict)
    """The file's other keys, which count only where they take something away."""


class RoleTable(Struct, frozen=True):
    """An `[agents.NAME]` table. What its file leaves empty comes from here."""

    description: str = ""
    config_file: str = ""
    nickname_candidates: list[_Name] = field(default_factory=list)

    def over(self, role: AgentRole) -> AgentRole:
        stronger, weaker = (role, self) if self.config_file else (self, role)
        return replace(
            role,
            description=stronger.description or weaker.description,
            nickname_candidates=stronger.nickname_candidates or weaker.nickname_candidates,
        )


BUILT_IN_ROLES = {
    role.name: role
    for role in (
        AgentRole(name=DEFAULT_ROLE),
        AgentRole(
            name="explorer",
            description="only reads",
            developer_instructions=(
                "Find out what you are asked, and change nothing. Give each finding its"
                " `path:line`, and say what you did not check."
            ),
            sandbox_mode="read-only",
        ),
        AgentRole(
            name="worker",
            description="edits",
            developer_instructions=(
                "Make the change that you are given, and check it. Keep to the files that it needs."
                " Name each file that you changed."
            ),
        ),
    )
}


def role_files(folder: Path) -> dict[Path, bytes | str]:
    """The content of each role's file in a folder, or why it cannot be read. It blocks."""
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return {}
    files: dict[Path, bytes | str] = {}
    for name in names:
        if name.lower().endswith(".toml") and not name.startswith("."):
            try:
                files[folder / name] = read_file(folder / name) or b""
            except ConfigError as error:
                files[folder / name] = str(error.problem)
    return files


def parse_role(path: Path, content: bytes, name: str = "") -> AgentRole:
    """The role in a file. Raises `ConfigError` if it is none."""
    table = TomlDocument(path, content).table
    known = set(AgentRole.__struct_fields__) - {"others"}
    others = {key: value for key, value in table.items() if key not in known}
    try:
        return msgspec.convert({"name": name or path.stem, **table, "others": others}, AgentRole)
    except msgspec.ValidationError as error:
        raise ConfigError(path, error) from None
