"""Finds the layers that apply in a folder. It blocks, and remembers all that it looked at."""

import contextlib
import os
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from turngate.config.document import TomlDocument, read_file
from turngate.config.env_file import read_env_file
from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.inheritance import only_restrictions
from turngate.config.json_file import read_json
from turngate.config.layer import Layer, convert, origin_of
from turngate.config.overrides import split_key
from turngate.config.plugins import enabled_plugins
from turngate.config.project import Project
from turngate.config.requirements import Requirements
from turngate.config.resolved import Config
from turngate.config.role_reader import RoleReader
from turngate.config.servers_folder import GONE
from turngate.config.settings import Discovery
from turngate.config.tables import lookup, merged, nested, version_of, without_nulls
from turngate.config.worktrees import original_folder, worktree_around
from turngate.filesystem import Filesystem, here
from turngate.protocol.config import (
    ConfigWarning,
    FlagsSource,
    LayerSource,
    ManagedSource,
    ProjectSource,
    SystemSource,
    UserSource,
)
from turngate.text import encodable

if TYPE_CHECKING:
    from turngate.config.user_layer import UserLayer

T = TypeVar("T")
PROJECT_FILES = ("config.toml", "hooks.json", "rules")
"""What a `.codex` can hold that runs code or gives rights."""
_HARMLESS = ("model", "model_reasoning_effort", "model_reasoning_summary", "model_verbosity")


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
        self._seen: dict[Filesystem, list[tuple[Callable[[Any], object], object, object]]] = {}

    def is_current(self) -> bool:
        """Whether all that was looked at is still the same.

        It compares contents, since times and sizes would miss two edits within one clock tick.
        """
        try:
            for filesystem, seen in self._seen.items():
                with filesystem.entered():
                    if any(probe(path) != result for probe, path, result in seen):
                        return False
        except ConfigError:
            return False
        return True

    def resolve(self, cwd: str | None, *overrides: Mapping[str, Any]) -> Config:
        """The configuration in `cwd`, or outside any project if that is None."""
        home = self._home
        folder = None if cwd is None else self._real_folder(cwd)
        system = home.system / "config.toml"
        managed = home.system / "managed_config.toml"
        shared = self._layer(UserSource(str(home.config)), home.config)
        own = self._layer(UserSource(str(home.own_config)), home.own_config)
        assert shared.document
        assert own.document
        shared.metadata.version = user_version(shared.document, own.document)
        own.metadata.version = shared.metadata.version
        below = [self._layer(SystemSource(str(system)), system), shared]
        below += [own] if own.document.content is not None else []
        flags = [
            self._flags(each, folder, self._inside if count else home)
            for count, each in enumerate(overrides)
        ]
        for layer in flags[1:]:  # the first are the server's own
            layer.is_clients = True
        forced = self._layer(ManagedSource(str(managed)), managed)
        above = [layer for layer in (*flags, forced) if layer.raw]
        clients = [layer for layer in above if layer.is_clients and self._user_layer]
        above = [layer for layer in above if layer not in clients]
        if profile := convert([*below, *above], Discovery).profile:
            below += self._profile(profile, [*below, *above])
        requirements = Requirements(self._document(home.system / "requirements.toml"), forced.table)
        admins = [*below, *above]
        if self._user_layer:  # the server's flags are only defaults for a user
            below = [*(layer for layer in admins if layer is not forced), self._users_own()]
            above = [*clients, forced] if forced.raw else clients
            self._confine([below[-1], *clients], admins, requirements)
        project = None
        copy = None
        if folder:
            with self._filesystem.entered():
                copy = self._look(partial(worktree_around, self._inside.worktrees), folder)
                if copy:  # its own `.codex` may lack what restricts the parent
                    folder = self._look(partial(original_folder, self._inside.worktrees), folder)
                project = Project(folder, convert([*below, *above], Discovery), self._look)
                in_project = self._project_layers(project, below)
            self._confine(in_project, admins, requirements)
            below += in_project
        env_file = self._look(partial(read_env_file, environ=home.environ), home.env_file)
        user = self._user_layer.user if self._user_layer else None
        config = Config(
            [*below, *above], requirements, project, env_file=env_file, home=self._inside, user=user
        )
        if copy:
            config.project_root = copy.tree
        config.hook_files = []
        roles = RoleReader(config, project, self._look)
        for each in config.folders:
            with self._filesystem.holding(each).entered():
                config.hook_files += filter(None, [self._look(read_json, each / "hooks.json")])
                if config.allows_subagents:
                    roles.add_folder(each)
        if config.allows_subagents:
            roles.add_tables()
        config.plugins = enabled_plugins(home, config.table, self._look)
        config.warnings += [warning for each in config.plugins for warning in each.warnings]
        return config

    def _users_own(self) -> Layer:
        assert self._user_layer
        user, document, _ = self._user_layer
        layer = Layer(UserSource(str(document.path)), document.table, document)
        layer.enable(self._home.folder_of(user), self._inside.user)
        return layer

    def _confine(self, layers: list[Layer], admins: list[Layer], required: Requirements) -> None:
        """Leave only the open keys in layers that a team's user wrote."""
        if self._user_layer:
            from turngate.config.user_keys import confine

            table = merged(*(layer.table for layer in admins), required.pinned)
            for layer in layers:
                confine(layer, table)

    def _real_folder(self, cwd: str) -> Path:
        try:
            with self._filesystem.entered():
                return Path(self._look(os.path.realpath, cwd))
        except FileNotFoundError:  # only a relative path needs a folder to exist
            raise ConfigError(cwd, GONE) from None

    def _look(self, probe: Callable[[Any], T], path: object) -> T:
        """Call a probe on a path, and remember the result for `is_current`."""
        result = probe(path)
        self._seen.setdefault(here.filesystem, []).append((probe, path, result))
        return result

    def _document(self, path: Path) -> TomlDocument:
        return self._drafts.get(path) or TomlDocument(path, self._look(read_file, path))

    def _layer(self, source: LayerSource, path: Path) -> Layer:
        document = self._document(path)
        layer = Layer(source, document.table, document)
        home = self._inside if isinstance(source, ProjectSource) else self._home
        layer.enable(path.parent, home.user)
        return layer

    def _flags(self, overrides: Mapping[str, Any], folder: Path | None, home: Home) -> Layer:
        try:
            tables = [
                nested(split_key(key), without_nulls(value))
                for key, value in overrides.items()
                if value is not None
            ]
        except ValueError as error:
            raise ConfigError("overrides", error) from None
        layer = Layer(FlagsSource(), merged(*tables))
        layer.enable(folder or home.root, home.user)
        return layer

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

    def _project_layers(self, project: Project, weaker: list[Layer]) -> list[Layer]:
        layers: list[Layer] = []
        for folder in filter(self._has_settings, project.enclosing):
            layers.append(self._inherited(folder / ".codex", [*weaker, *layers]))
        for folder in filter(self._has_settings, project.folders):
            dot_codex = folder / ".codex"
            if project.is_trusted(folder):
                layers.append(self._trusted(dot_codex, project, [*weaker, *layers]))
            else:
                layers.append(self._not_agreed(dot_codex))
        return layers

    def _has_settings(self, folder: Path) -> bool:
        """Whether `folder` has a `.codex` other than the user's own."""
        if not self._look(os.path.isdir, folder / ".codex"):
            return False
        return os.path.realpath(folder / ".codex") != os.path.realpath(self._home.root)

    def _trusted(self, dot_codex: Path, project: Project, weaker: list[Layer]) -> Layer:
        """The layer of a trusted folder, less the rights that nobody vouches for."""
        file = dot_codex / "config.toml"
        layer = self._layer(ProjectSource(str(dot_codex)), file)
        assert layer.document
        content = layer.document.content
        if not content or self._look(partial(project.vouches_for, content=content), file):
            return layer
        layer.gives_rights = False
        whole = layer.table
        layer.table = only_restrictions(whole, merged(*(each.table for each in weaker)))
        layer.table |= {key: whole[key] for key in _HARMLESS if key in whole}
        if layer.table != whole:
            layer.held_back = True
            summary = (
                f"{encodable(file)} only restricts, because git does not have it as it is; read it,"
                f" and then `git add` it or run `{_trust_command(dot_codex.parent)}`"
            )
            layer.warnings.append(ConfigWarning(summary, path=encodable(file)))
        return layer

    def _inherited(self, dot_codex: Path, weaker: list[Layer]) -> Layer:
        """The layer of a trusted project around this one, cut down to its restrictions."""
        layer = self._layer(ProjectSource(str(dot_codex)), dot_codex / "config.toml")
        layer.table = only_restrictions(layer.table, merged(*(each.table for each in weaker)))
        layer.only_restricts = True
        layer.gives_rights = False
        return layer

    def _not_agreed(self, dot_codex: Path) -> Layer:
        """A layer with no effect, listed for the user to judge. It may even be broken."""
        source = ProjectSource(str(dot_codex))
        layer = Layer(source, {})
        with contextlib.suppress(ConfigError):
            document = self._document(dot_codex / "config.toml")
            layer = Layer(source, document.table, document)
        layer.disabled_reason = (
            f"{encodable(dot_codex)} is ignored, because you have not trusted its folder; read it,"
            f" and to load it run `{_trust_command(dot_codex.parent)}`"
        )
        if any(self._look(os.path.lexists, dot_codex / name) for name in PROJECT_FILES):
            path = encodable(dot_codex / "config.toml")
            layer.warnings.append(ConfigWarning(layer.disabled_reason, path=path))
        return layer


def _trust_command(folder: Path) -> str:
    return f"turngate trust {shlex.quote(encodable(folder))}"
