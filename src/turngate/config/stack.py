"""Finds the layers that apply in a folder. It blocks, and remembers all that it looked at."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turngate.config.document import TomlDocument, read_file
from turngate.config.env_file import read_env_file
from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.json_file import read_json
from turngate.config.keys import split_key
from turngate.config.layer import Layer, convert, merged_table, origin_of
from turngate.config.looks import Looks
from turngate.config.plugins import enabled_plugins
from turngate.config.project import Project
from turngate.config.project_layers import ProjectLayers
from turngate.config.requirements import Requirements
from turngate.config.resolved import Config
from turngate.config.role_reader import RoleReader
from turngate.config.servers_folder import GONE
from turngate.config.settings import Discovery
from turngate.config.tables import lookup, merged, nested, version_of, without_nulls
from turngate.config.worktrees import original_folder, worktree_around
from turngate.protocol.config import (
    FlagsSource,
    LayerSource,
    ManagedSource,
    SystemSource,
    UserSource,
)

if TYPE_CHECKING:
    from turngate.config.user_layer import UserLayer


def user_version(shared: TomlDocument, own: TomlDocument) -> str:
    """The version of the user's two files together, since a write may go to either."""
    return version_of([shared.table, own.table] if own.table else shared.table)


class LayerStack:
    """Builds one `Config` from the disk, and can tell later whether the disk has changed.

    `drafts` stand in for files, to see what a write would lead to. The project of a team's user
    is read inside their enclosure.
    """

    def __init__(
        self,
        home: Home,
        drafts: Mapping[Path, TomlDocument] | None = None,
        user_layer: "UserLayer | None" = None,
    ) -> None:
        self._home = home
        self._user_layer = user_layer
        self._inside = user_layer.private_home if user_layer else home
        self._filesystem = self._inside.filesystem
        self._drafts = drafts or {}
        self._look = Looks()

    def is_current(self) -> bool:
        """Whether all that was looked at is still the same."""
        return self._look.are_current()

    def resolve(
        self,
        cwd: str | None,
        servers_overrides: Mapping[str, Any] | None = None,
        clients_overrides: Mapping[str, Any] | None = None,
    ) -> Config:
        """The configuration in `cwd`, or outside any project if that is None."""
        home = self._home
        folder = None if cwd is None else self._real_folder(cwd)
        below = self._files()
        servers = self._flags(servers_overrides, folder, is_clients=False)
        clients = self._flags(clients_overrides, folder, is_clients=True)
        managed_file = home.system / "managed_config.toml"
        managed = self._layer(ManagedSource(str(managed_file)), managed_file)
        forced = [managed] if managed.raw else []
        above = [*servers, *forced] if self._user_layer else [*servers, *clients, *forced]
        if profile := convert([*below, *above], Discovery).profile:
            below += self._profile(profile, [*below, *above])
        required = self._document(home.system / "requirements.toml")
        requirements = Requirements(required, managed.table)
        admins = [*below, *above]
        if self._user_layer:  # the server's flags are only defaults for a user
            own = self._users_own(self._user_layer)
            self._confine([own, *clients], admins, requirements)
            below += [*servers, own]
            above = [*clients, *forced]
        project = None
        if folder:
            project, in_project = self._project(folder, below, above)
            self._confine(in_project, admins, requirements)
            below += in_project
        config = Config(
            [*below, *above],
            requirements,
            project,
            real_cwd=folder,
            env_file=self._look(partial(read_env_file, environ=home.environ), home.env_file),
            home=self._inside,
            user=self._user_layer.user if self._user_layer else None,
        )
        self._add_extensions(config, project)
        return config

    def _files(self) -> list[Layer]:
        """The layers of the system's file, `config.toml`, and `turngate.toml` if there is one."""
        home = self._home
        shared = self._layer(UserSource(str(home.config)), home.config)
        own = self._layer(UserSource(str(home.own_config)), home.own_config)
        assert shared.document
        assert own.document
        shared.metadata.version = user_version(shared.document, own.document)
        own.metadata.version = shared.metadata.version
        system_file = home.system / "config.toml"
        system = self._layer(SystemSource(str(system_file)), system_file)
        return [system, shared] if own.document.content is None else [system, shared, own]

    def _project(
        self, folder: Path, below: list[Layer], above: list[Layer]
    ) -> tuple[Project, list[Layer]]:
        """The project around a folder, and its layers, which lie between these."""
        discovery = convert([*below, *above], Discovery)
        worktrees = self._inside.worktrees
        with self._filesystem.entered():
            copy = self._look(partial(worktree_around, worktrees), folder)
            if copy:  # its own `.codex` may lack what restricts the parent
                folder = self._look(partial(original_folder, worktrees), folder)
            project = Project(folder, discovery, self._look, copy.tree if copy else None)
            layers = ProjectLayers(
                project, self._look, own_codex=self._home.root, user_home=self._inside.user
            )
            return project, layers.read(below)

    def _add_extensions(self, config: Config, project: Project | None) -> None:
        """Read the files of hooks, the roles and the plugins, which the settings lead to."""
        roles = RoleReader(config, project, self._look)
        for each in config.folders:
            with self._filesystem.holding(each).entered():
                config.hook_files += filter(None, [self._look(read_json, each / "hooks.json")])
                if config.allows_subagents:
                    roles.add_folder(each)
        if config.allows_subagents:
            roles.add_tables()
        config.roles = roles.roles
        config.warnings += roles.warnings
        config.plugins = enabled_plugins(self._home, config.table, self._look)
        config.warnings += [warning for each in config.plugins for warning in each.warnings]

    def _users_own(self, user_layer: "UserLayer") -> Layer:
        user, document, _ = user_layer
        layer = Layer(UserSource(str(document.path)), document.table, document)
        layer.enable(self._home.folder_of(user), self._inside.user)
        return layer

    def _confine(self, layers: list[Layer], admins: list[Layer], required: Requirements) -> None:
        """Leave only the open keys in layers that a team's user wrote."""
        if self._user_layer:
            from turngate.config.user_keys import confine

            table = merged(merged_table(admins), required.pinned)
            for layer in layers:
                confine(layer, table)

    def _real_folder(self, cwd: str) -> Path:
        try:
            with self._filesystem.entered():
                return Path(self._look(os.path.realpath, cwd))
        except FileNotFoundError:  # only a relative path needs a folder to exist
            raise ConfigError(cwd, GONE) from None

    def _document(self, path: Path) -> TomlDocument:
        return self._drafts.get(path) or TomlDocument(path, self._look(read_file, path))

    def _layer(self, source: LayerSource, path: Path) -> Layer:
        document = self._document(path)
        layer = Layer(source, document.table, document)
        layer.enable(path.parent, self._home.user)
        return layer

    def _flags(
        self, overrides: Mapping[str, Any] | None, folder: Path | None, *, is_clients: bool
    ) -> list[Layer]:
        """The layer of some overrides, or no layer if they set nothing."""
        try:
            tables = [
                nested(split_key(key), without_nulls(value))
                for key, value in (overrides or {}).items()
                if value is not None
            ]
        except ValueError as error:
            raise ConfigError("overrides", error) from None
        if not tables:
            return []
        home = self._inside if is_clients else self._home
        layer = Layer(FlagsSource(), merged(*tables), is_clients=is_clients)
        layer.enable(folder or home.root, home.user)
        return [layer]

    def _profile(self, name: str, layers: list[Layer]) -> list[Layer]:
        """The layers of a profile: each `[profiles.NAME]` table, and then `NAME.config.toml`."""
        found = []
        key = ("profiles", name)
        for holder in layers:
            if (table := lookup(holder.table, key)) is not None:
                file = holder.document.path if holder.document else self._home.config
                layer = Layer(UserSource(str(file), name), table, holder.document, under=key)
                layer.metadata.version = holder.metadata.version
                layer.enable(file.parent, self._home.user)
                found.append(layer)
        file = self._home.root / f"{name}.config.toml"
        if self._look(os.path.lexists, file):
            found.append(self._layer(UserSource(str(file), name), file))
        if not found:
            place = (origin_of(layers, ("profile",)) or layers[-1]).place(("profile",))
            raise ConfigError(place, f"there is no profile `{name}`; create {file}")
        return found
