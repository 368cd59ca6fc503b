"""Finds and reads AGENTS.md files: the user's own, then the project's from its root down.

All of it blocks, but for `doc_paths` and `Kept`.
"""

import os
from collections.abc import Collection, Hashable, Iterator
from itertools import islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.exec.disk import Stamp, is_unchanged, stamp
from turngate.exec.files import DISK, DiskFiles, Files, followed, real_path
from turngate.exec.sandbox.policy import Sandbox
from turngate.threads.settings import Settings
from turngate.tools.environments.choice import Place

T = TypeVar("T")
_NAMES = ("AGENTS.override.md", "AGENTS.md")
_MOST_KEPT_NAMES = 200


class FoundDoc(NamedTuple):
    """A document's name, and the file that it leads to."""

    path: Path
    real: Path
    is_link: bool
    files: Files


class ProjectDocs(NamedTuple):
    """The text of each document that the model gets, and warnings about the others."""

    texts: dict[Path, str]
    left_out: list[Path]
    problems: list[str]


class Stamps:
    """The folders and files on disk that a search has looked at, as they were just before."""

    def __init__(self) -> None:
        self._stamps: dict[str, Stamp | None] = {}
        self._listings: dict[str, set[str]] = {}

    def note(self, path: Path, files: Files) -> None:
        if isinstance(files, DiskFiles):
            self._stamps[str(path)] = stamp(str(path))

    def note_names(self, folder: Path, names: Collection[str]) -> None:
        """Note what a folder held, since every sandboxed command gives it a new stamp."""
        if len(names) <= _MOST_KEPT_NAMES:
            self._listings[str(folder)] = set(names)

    def are_current(self) -> bool:
        return all(
            is_unchanged(path, old) or self._has_same_names(path)
            for path, old in self._stamps.items()
        )

    def _has_same_names(self, folder: str) -> bool:
        if (known := self._listings.get(folder)) is None:
            return False
        try:
            with os.scandir(folder) as entries:
                return known == {each.name for each in islice(entries, len(known) + 1)}
        except OSError:
            return False


class Search(NamedTuple, Generic[T]):
    """A search's result, and all that has decided it: the disk's `stamps`, and other `terms`."""

    terms: Hashable
    stamps: Stamps
    result: T


class Kept(Generic[T]):
    """What the last search gave under each configuration, which is one user's in one folder.

    A look at a few stamps costs far less than another search would.
    """

    def __init__(self) -> None:
        self._last = WeakKeyDictionary[Config, Search[T]]()

    def keep(self, config: Config, terms: Hashable, stamps: Stamps, result: T) -> None:
        self._last[config] = Search(terms, stamps, result)

    def last(self, config: Config, terms: Hashable) -> Search[T] | None:
        """The last search on these terms. Its result holds if its stamps are current."""
        last = self._last.get(config)
        return last if last and last.terms == terms else None


_kept_paths = Kept[list[str]]()


async def doc_paths(home: Home, settings: Settings, config: Config, place: Place) -> list[str]:
    """The paths of the documents that apply to a thread."""
    terms = settings.cwd, settings.has_workspace
    files = place.environment
    has_stamps = isinstance(files, DiskFiles)
    if has_stamps and (last := _kept_paths.last(config, terms)):
        is_current = await place.filesystem.run(last.stamps.are_current)
        if is_current:
            return last.result
    stamps = Stamps()
    found = await place.filesystem.run(_find_docs, home, settings, config, files, stamps)
    paths = [*map(str, found)]
    if has_stamps:
        _kept_paths.keep(config, terms, stamps, paths)
    return paths


def _find_docs(
    home: Home, settings: Settings, config: Config, files: Files, stamps: Stamps
) -> dict[Path, Files]:
    """The documents that apply to a thread, the most general first, and where each is kept."""
    found: dict[Path, Files] = dict.fromkeys(_first_doc(DISK, home.root, _NAMES, stamps), DISK)
    if settings.has_workspace and config.trust != "untrusted":
        cwd = Path(settings.cwd)
        names = (*_NAMES, *config.settings.project_doc_fallback_filenames)
        root = config.project_root or cwd
        if not cwd.is_relative_to(root):
            cwd = real_path(files, cwd)
        depth = len(cwd.parts) - len(root.parts) if cwd.is_relative_to(root) else 0
        for folder in reversed([cwd, *cwd.parents[:depth]]):
            for path in _first_doc(files, folder, names, stamps):
                found.setdefault(path, files)
    return found


def resolve_docs(
    home: Home, settings: Settings, config: Config, files: Files, stamps: Stamps
) -> list[FoundDoc]:
    """The documents to read, each with the file that its name leads to."""
    if not config.settings.project_doc_max_bytes:
        return []
    found = []
    for path, kept_in in _find_docs(home, settings, config, files, stamps).items():
        real = real_path(kept_in, path)
        is_link = real != real_path(kept_in, path.parent) / path.name
        found.append(FoundDoc(path, real, is_link=is_link, files=kept_in))
    return found


def read_docs(
    found: list[FoundDoc],
    home: Home,
    config: Config,
    *,
    place: Place,
    room: int,
    sandbox: Sandbox | None,
) -> ProjectDocs:
    """Read the documents, which share `room` bytes. A link needs a sandbox to judge it."""
    docs = ProjectDocs({}, [], [])
    advice = "raise project_doc_max_bytes to fit it"
    if room < config.settings.project_doc_max_bytes:
        advice = "the model needs a larger context window for it"
    for path, real, is_link, files in found:
        try:
            in_project = path.parent != home.root
            if is_link and in_project and not place.admits_link(config, path, real):
                raise ValueError("it is a link that leads out of a project that is not trusted")
            is_link_on_disk = is_link and isinstance(files, DiskFiles)
            if is_link_on_disk and not (sandbox and sandbox.may_read(real)):
                raise ValueError("it links to a file that is hidden from the model")
            if in_project and sandbox and sandbox.has_denials and not sandbox.may_read(real):
                raise ValueError("the permission profile denies it")
            data = files.read(real, room + 1)
            if b"\0" in data:
                raise ValueError("it is not UTF-8 text; save it as UTF-8")
        except (OSError, ValueError) as error:
            docs.left_out.append(path)
            docs.problems.append(f"{path} was left out: {error}")
            continue
        if len(data) > room:
            docs.problems.append(f"{path} was cut short; {advice}")
        text = data[:room].decode("utf-8-sig", "replace")
        room -= min(len(data), room)
        if text := "\n".join(text.splitlines()).strip():
            docs.texts[path] = text
    return docs


def _first_doc(
    files: Files, folder: Path, names: tuple[str, ...], stamps: Stamps
) -> Iterator[Path]:
    stamps.note(folder, files)
    try:
        present = files.list_folder(real_path(files, folder))
    except OSError:
        return
    stamps.note_names(folder, present)
    for name in names:
        spellings = [each for each in present if each.lower() == name.lower()]
        for path in (folder / each for each in sorted(spellings, key=name.__ne__)):
            stamps.note(path, files)
            status = followed(files, path)
            if status and status.kind == "file" and status.size:
                yield path
                return
