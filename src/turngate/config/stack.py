"""Finds the layers that apply in a folder. It blocks, and remembers all that it looked at."""

import contextlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from turngate.config.document import TomlDocument, read_file
from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.json_file import read_json
from turngate.config.layer import Layer, convert, origin_of
from turngate.config.overrides import split_key
from turngate.config.plugins import enabled_plugins
from turngate.config.requirements import Requirements
from turngate.config.resolved import Config
from turngate.config.settings import Discovery, Trust
from turngate.config.tables import lookup, merged, nested, version_of, without_nulls
from turngate.protocol.config import (
    FlagsSource,
    LayerSource,
    ManagedSource,
    ProjectSource,
    SystemSource,
    UserSource,
)
from turngate.repository import find_root

T = TypeVar("T")


def user_version(shared: TomlDocument, own: TomlDocument) -> str:
    """A write may go to either file, so one version covers both."""
    return version_of([shared.table, own.table] if own.table else shared.table)


class LayerStack:
    def __init__(self, home: Home, drafts: Mapping[Path, TomlDocument] | None = None) -> None:
        """`drafts` stand in for files, to see what a write would lead to."""
        self._home, self._drafts = home, drafts or {}
        self._seen: list[tuple[Callable[[Any], object], object, object]] = []

    def is_current(self) -> bool:
        """Compares contents: times and sizes would miss two edits within one clock tick."""
        try:
            return all(probe(path) == result for probe, path, result in self._seen)
        except ConfigError:
            return False

    def resolve(self, cwd: str | None, *overrides: Mapping[str, Any]) -> Config:
        home = self._home
        folder = None if cwd is None else Path(self._look(os.path.realpath, cwd))
        system, managed = home.system / "config.toml", home.system / "managed_config.toml"
        shared = self._layer(UserSource(str(home.config)), home.config)
        own = self._layer(UserSource(str(home.own_config)), home.own_config)
        assert shared.document
        assert own.document
        shared.metadata.version = own.metadata.version = user_version(shared.document, own.document)
        below = [self._layer(SystemSource(str(system)), system), shared]
        below += [own] if own.document.content is not None else []
        flags, forced = (
            self._flags(overrides, folder),
            self._layer(ManagedSource(str(managed)), managed),
        )
        above = [layer for layer in (flags, forced) if layer.raw]
        if profile := convert([*below, *above], Discovery).profile:
            below += self._profile(profile, [*below, *above])
        root = trust = None
        if folder:
            root, trust, projects = self._project(folder, convert([*below, *above], Discovery))
            below += projects
        requirements = Requirements(self._document(home.system / "requirements.toml"), forced.table)
        config = Config([*below, *above], requirements, root, trust)
        files = (self._look(read_json, each / "hooks.json") for each in config.folders)
        config.hook_files = list(filter(None, files))
        config.plugins = enabled_plugins(home, config.table, self._look)
        config.warnings += [warning for each in config.plugins for warning in each.warnings]
        return config

    def _look(self, probe: Callable[[Any], T], path: object) -> T:
        self._seen.append((probe, path, result := probe(path)))
        return result

    def _document(self, path: Path) -> TomlDocument:
        return self._drafts.get(path) or TomlDocument(path, self._look(read_file, path))

    def _layer(self, source: LayerSource, path: Path) -> Layer:
        document = self._document(path)
        layer = Layer(source, document.table, document)
        layer.enable(path.parent, self._home.user)
        return layer

    def _flags(self, overrides: tuple[Mapping[str, Any], ...], folder: Path | None) -> Layer:
        try:
            tables = [
                nested(split_key(key), without_nulls(value))
                for each in overrides
                for key, value in each.items()
                if value is not None
            ]
        except ValueError as error:
            raise ConfigError("overrides", error) from None
        layer = Layer(FlagsSource(), merged(*tables))
        layer.enable(folder or self._home.root, self._home.user)
        return layer

    def _profile(self, name: str, layers: list[Layer]) -> list[Layer]:
        found, key = [], ("profiles", name)
        for holder in layers:
            if (table := lookup(holder.table, key)) is not None:
                file = holder.document.path if holder.document else self._home.config
                found.append(
                    layer := Layer(UserSource(str(file), name), table, holder.document, key)
                )
                layer.metadata.version = holder.metadata.version
                layer.enable(file.parent, self._home.user)
        file = self._home.root / f"{name}.config.toml"
        if self._look(os.path.lexists, file):
            found.append(self._layer(UserSource(str(file), name), file))
        if not found:
            place = (origin_of(layers, ("profile",)) or layers[-1]).place(("profile",))
            raise ConfigError(place, f"there is no profile `{name}`; create {file}")
        return found

    def _project(self, cwd: Path, discovery: Discovery) -> tuple[Path, Trust | None, list[Layer]]:
        root = self._look(partial(find_root, markers=discovery.project_root_markers), cwd)
        folders = [each for each in (*reversed(cwd.parents), cwd) if each.is_relative_to(root)]
        levels: dict[str, Trust] = {}
        for path, project in discovery.projects.items():
            if os.path.isabs(path) and "\0" not in path and project.trust_level:
                real = os.path.realpath(path)
                if levels.get(real) != "untrusted":
                    levels[real] = project.trust_level
        trust, layers, home = None, [], os.path.realpath(self._home.root)
        for folder in folders:
            trust = levels.get(str(folder), trust)
            dot_codex = folder / ".codex"
            if self._look(os.path.isdir, dot_codex) and os.path.realpath(dot_codex) != home:
                source, file = ProjectSource(str(dot_codex)), dot_codex / "config.toml"
                if trust == "trusted":
                    layers.append(self._layer(source, file))
                else:
                    layers.append(self._untrusted(source, file, folders[0]))
        return folders[0], trust, layers

    def _untrusted(self, source: ProjectSource, file: Path, root: Path) -> Layer:
        """Listed for the user to judge. Even if it is broken, it stops nothing."""
        layer = Layer(source, {})
        with contextlib.suppress(ConfigError):
            document = self._document(file)
            layer = Layer(source, document.table, document)
        layer.disabled_reason = (
            f"{root} is not trusted, so its settings are ignored;"
            " to load them, run `turngate trust` there"
        )
        return layer
