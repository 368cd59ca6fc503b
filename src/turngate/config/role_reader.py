"""Reads the roles of sub-agents that a configuration has. A broken one only warns. It blocks."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from turngate.config.document import read_file
from turngate.config.errors import ConfigError
from turngate.config.looks import Look
from turngate.config.project import Project
from turngate.config.resolved import Config
from turngate.config.roles import BUILT_IN_ROLES, AgentRole, RoleTable, parse_role, role_files
from turngate.protocol.config import ConfigWarning
from turngate.text import encodable


class RoleReader:
    """Collects the roles of one `Config`. A later one replaces an earlier one of its name."""

    def __init__(self, config: Config, project: Project | None, look: Look) -> None:
        self.roles = dict(BUILT_IN_ROLES)
        self.warnings: list[ConfigWarning] = []
        self._config = config
        self._project = project
        self._look = look
        agents = config.table.get("agents", {})
        self._tables = {name: each for name, each in agents.items() if isinstance(each, dict)}

    def add_folder(self, folder: Path) -> None:
        """Add a folder's `agents/*.toml`, but for those that a table names."""
        named = [table.get("config_file") for table in self._tables.values()]
        for path, content in self._look(role_files, folder / "agents").items():
            if str(path) not in named:
                with self._or_warn(path):
                    if isinstance(content, str):  # why it cannot be read
                        raise ConfigError(path, content)
                    self._add(self._in_file(path, content))

    def add_tables(self) -> None:
        """Add each `[agents.NAME]`. A team's user can set none, so no enclosure has its file."""
        for name, given in self._tables.items():
            layer = self._config.origin_of("agents", name)
            with self._or_warn(layer.document.path if layer and layer.document else None):
                try:
                    table = msgspec.convert(given, RoleTable)
                except msgspec.ValidationError as error:
                    place = layer.place(("agents", name)) if layer else name
                    raise ConfigError(place, error) from None
                self._add(table.over(self._named(name, table.config_file)))

    def _named(self, name: str, file: str) -> AgentRole:
        if not file:
            return self.roles.get(name) or AgentRole(name=name)
        real = Path(self._look(os.path.realpath, file))
        guarded = (self._look(os.path.realpath, each) for each in self._config.folders)
        is_in_project = self._project and real.is_relative_to(self._project.root)
        if is_in_project and not any(map(real.is_relative_to, guarded)):
            raise ConfigError(file, "a command could change it; move it into `.codex`")
        if (content := self._look(read_file, real)) is None:
            raise ConfigError(file, "there is no such file")
        return self._in_file(real, content, name)

    def _in_file(self, path: Path, content: bytes, name: str = "") -> AgentRole:
        role = parse_role(path, content, name)
        if self._project:
            vouches_for = partial(self._project.vouches_for, content=content)
            if not self._look(vouches_for, path):
                raise ConfigError(path, "git does not have it as it is; `git add` it")
        return role

    def _add(self, role: AgentRole) -> None:
        if (built_in := BUILT_IN_ROLES.get(role.name)) and not role.sandbox_mode:
            role = replace(role, sandbox_mode=built_in.sandbox_mode)
        self.roles[role.name] = role

    @contextlib.contextmanager
    def _or_warn(self, path: Path | None) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            summary = f"a sub-agent's role is left out: {error.place}: {error.problem}"
            self.warnings.append(ConfigWarning(summary, path=encodable(path) if path else None))
