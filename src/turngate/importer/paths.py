"""Where the other agent keeps its files, in the home or in one repository, and where ours go.

Every path that an import reads or writes passes through `readable` or `writable`. All of it blocks.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from turngate.config.document import TomlDocument
from turngate.config.document import read_file as read_config
from turngate.config.home import Home
from turngate.config.json_file import parse_json
from turngate.config.tables import merged
from turngate.files.operations import read_file
from turngate.protocol.wire import Json
from turngate.repository import find_root
from turngate.text import encodable

MAX_FILE_BYTES = 32 << 20
MAX_FOLDER_ENTRIES = 5000


class ImportPaths:
    """The source and the target of an import, in the repository around `cwd` or in the home."""

    def __init__(self, home: Home, source: str | None, cwd: str | None) -> None:
        self.home = home
        self.is_cursor = (source or "").lower() == "cursor"
        self.root = _repository(cwd, home) if cwd else home.user
        self.cwd = str(self.root) if cwd else None
        self.folder = self.root / (".cursor" if self.is_cursor else ".claude")
        self.target = self.root / ".codex" if cwd else home.root
        self.config = self.target / "config.toml"
        self.skills = self.root / ".agents" / "skills"

    @cached_property
    def at_home(self) -> "ImportPaths":
        return ImportPaths(self.home, "cursor" if self.is_cursor else None, None)

    @property
    def settings_files(self) -> list[Path]:
        """The other agent's files of settings, weakest first."""
        if self.is_cursor:
            return [self.folder / ("cli.json" if self.cwd else "cli-config.json")]
        return [self.folder / "settings.json", self.folder / "settings.local.json"]

    @cached_property
    def private_settings(self) -> Json:
        """The settings of a repository that are not shared through it."""
        with contextlib.suppress(OSError, ValueError):
            if self.cwd and not self.is_cursor:
                return self.read_json(self.settings_files[-1])
        return {}

    @cached_property
    def settings(self) -> list[Json]:
        """The tables of the settings files that can be read. The CONFIG item reports the others."""
        tables = []
        for path in self.settings_files:
            with contextlib.suppress(OSError, ValueError):
                tables.append(self.read_json(path))
        return tables

    def configured(self) -> Json:
        """What our own configuration here holds already."""
        paths = [self.writable(self.config)] if self.cwd else [self.config, self.home.own_config]
        return merged(*(TomlDocument(path, read_config(path)).table for path in paths))

    def readable(self, path: Path) -> Path:
        """The real path of a source. Raises if a link leads out of the other agent's files."""
        beside = not self.cwd and path.parent == self.root
        return _within(path, self.root if self.cwd or beside else self.folder)

    def writable(self, path: Path) -> Path:
        """The real path of a target. Raises if a link leads to where no import may write."""
        own = self.skills if path.is_relative_to(self.skills) else self.target
        real = _within(path, self.root if self.cwd else own)
        for source in (self.root / ".claude", self.root / ".cursor"):
            if real.is_relative_to(os.path.realpath(source)):
                raise ValueError(f"{path} leads into {source}, which an import never changes")
        if self.cwd and ".git" in real.relative_to(os.path.realpath(self.root)).parts:
            raise ValueError(f"{path} leads into .git, which an import never changes")
        return real

    def read(self, path: Path) -> bytes:
        """The content of a source, which is empty if there is no such file."""
        if not os.path.lexists(path):
            return b""
        return read_file(str(self.readable(path)), MAX_FILE_BYTES)

    def read_json(self, path: Path) -> Json:
        return parse_json(self.read(path), may_be_empty=True)

    def entries(self, folder: Path) -> list[Path]:
        names = os.listdir(self.readable(folder)) if os.path.isdir(folder) else []
        return [folder / name for name in sorted(names) if not name.startswith(".")]

    def walk(self, top: Path, skipped: Callable[[Path, Exception], None]) -> Iterator[Path]:
        """The regular files below a folder."""
        pending: list[tuple[Path, tuple[Path, ...]]] = [(top, ())] if os.path.lexists(top) else []
        for _ in range(MAX_FOLDER_ENTRIES):
            if not pending:
                return
            path, above = pending.pop()
            try:
                real = self.readable(path)
                if real.is_file():
                    yield path
                elif real in above:
                    raise ValueError("a link to a folder that holds it")
                else:
                    names = sorted(set(os.listdir(real)) - {".git"}, reverse=True)
                    pending += [(path / name, (*above, real)) for name in names]
            except (OSError, ValueError) as error:
                skipped(path, error)
        raise ValueError(f"{top} holds over {MAX_FOLDER_ENTRIES} files; copy it by hand")


def _within(path: Path, folder: Path) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(folder)):
        raise ValueError(f"{path} leads outside {folder}; copy what it links to by hand")
    if encodable(real) != str(real) or encodable(path) != str(path):
        raise ValueError("its name is not UTF-8; rename it")
    return real


def _repository(cwd: str, home: Home) -> Path:
    if not os.path.isdir(cwd):
        raise ValueError(f"{cwd} is not a folder")
    start = Path(os.path.abspath(cwd))
    user = home.user.resolve()
    if start.resolve() == user:
        raise ValueError(f"{cwd} is the home folder; import it with no `cwd`")
    root = find_root(start)
    return start if user.is_relative_to(root.resolve()) else root  # dotfiles are no project
