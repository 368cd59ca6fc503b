"""The layers of a project's `.codex` folders, each with no more effect than it is trusted with."""

import contextlib
import os
import shlex
from functools import partial
from pathlib import Path

from turngate.config.document import TomlDocument, read_file
from turngate.config.errors import ConfigError
from turngate.config.inheritance import only_restrictions
from turngate.config.layer import Layer, merged_table
from turngate.config.looks import Look
from turngate.config.project import Project
from turngate.protocol.config import ConfigWarning, ProjectSource
from turngate.text import encodable

_GIVES_RIGHTS = ("config.toml", "hooks.json", "rules")
"""What a `.codex` can hold that runs code or gives rights."""
_HARMLESS = ("model", "model_reasoning_effort", "model_reasoning_summary", "model_verbosity")


class ProjectLayers:
    """Reads the layers of one project. `own_codex` is the user's home, which is no project's."""

    def __init__(self, project: Project, look: Look, *, own_codex: Path, user_home: Path) -> None:
        self._project = project
        self._look = look
        self._own_codex = own_codex
        self._user_home = user_home

    def read(self, weaker: list[Layer]) -> list[Layer]:
        """The layers that lie above `weaker`, outermost first. It blocks."""
        layers: list[Layer] = []
        for folder in filter(self._has_settings, self._project.enclosing):
            layers.append(self._inherited(folder / ".codex", [*weaker, *layers]))
        for folder in filter(self._has_settings, self._project.folders):
            if self._project.is_trusted(folder):
                layers.append(self._trusted(folder / ".codex", [*weaker, *layers]))
            else:
                layers.append(self._untrusted(folder / ".codex"))
        return layers

    def _has_settings(self, folder: Path) -> bool:
        if not self._look(os.path.isdir, folder / ".codex"):
            return False
        return os.path.realpath(folder / ".codex") != os.path.realpath(self._own_codex)

    def _read(self, dot_codex: Path) -> Layer:
        file = dot_codex / "config.toml"
        document = TomlDocument(file, self._look(read_file, file))
        return Layer(ProjectSource(str(dot_codex)), document.table, document)

    def _inherited(self, dot_codex: Path, weaker: list[Layer]) -> Layer:
        """The layer of a trusted project around this one, cut down to its restrictions."""
        layer = self._read(dot_codex)
        layer.enable(dot_codex, self._user_home)
        layer.inherit(only_restrictions(layer.table, merged_table(weaker)))
        return layer

    def _trusted(self, dot_codex: Path, weaker: list[Layer]) -> Layer:
        """The layer of a trusted folder, less the rights that nobody vouches for."""
        layer = self._read(dot_codex)
        layer.enable(dot_codex, self._user_home)
        assert layer.document
        file = layer.document.path
        content = layer.document.content
        if not content or self._look(partial(self._project.vouches_for, content=content), file):
            return layer
        harmless = {key: layer.table[key] for key in _HARMLESS if key in layer.table}
        summary = (
            f"{encodable(file)} only restricts, because git does not have it as it is; read it,"
            f" and then `git add` it or run `{_trust_command(dot_codex.parent)}`"
        )
        kept = only_restrictions(layer.table, merged_table(weaker)) | harmless
        layer.hold_back(kept, ConfigWarning(summary, path=encodable(file)))
        return layer

    def _untrusted(self, dot_codex: Path) -> Layer:
        """A layer with no effect, listed for the user to judge. It may even be broken."""
        layer = Layer(ProjectSource(str(dot_codex)), {})
        with contextlib.suppress(ConfigError):
            layer = self._read(dot_codex)
        reason = (
            f"{encodable(dot_codex)} is ignored, because you have not trusted its folder; read it,"
            f" and to load it run `{_trust_command(dot_codex.parent)}`"
        )
        layer.disabled_reason = reason
        if any(self._look(os.path.lexists, dot_codex / name) for name in _GIVES_RIGHTS):
            layer.warnings.append(ConfigWarning(reason, path=encodable(dot_codex / "config.toml")))
        return layer


def _trust_command(folder: Path) -> str:
    return f"turngate trust {shlex.quote(encodable(folder))}"
