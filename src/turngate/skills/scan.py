"""Finds the skills under a root. A scan remembers all that it looked at, to tell when it is old."""

import asyncio
import itertools
import os
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from turngate.exec.disk import Stamp, is_within, stamp
from turngate.exec.files import DISK, Files, followed, real_path
from turngate.filesystem import Filesystem
from turngate.protocol.skills import SkillErrorInfo
from turngate.skills.roots import Root
from turngate.skills.skill import EXTRAS, Skill, parse_skill, read_skill_file, with_extras
from turngate.text import encodable

MAX_DEPTH = 6
MAX_DIRECTORIES = 2000
_NEVER_SKILLS = ("node_modules", "__pycache__")
_CACHED_SCANS = 4096
_CHANGED_AT = 1
"""Where a `Stamp` has the time of the last change."""


class Scan:
    """The skills under one root at one moment. Making one blocks."""

    def __init__(self, root: Root, may_read: Callable[[Path], bool], files: Files = DISK) -> None:
        self.root = root
        self.files = files
        self._may_read = may_read
        self.skills: list[Skill] = []
        self.errors: list[SkillErrorInfo] = []
        self.stamps: dict[str, Stamp | None] = {}
        self.contents: dict[str, int] = {}
        """A hash for each file that was read."""
        self.truncated = False
        self._visited: set[str] = set()
        self._walk()

    def is_current(self) -> bool:
        return all(stamp(path) == old for path, old in self.stamps.items())

    def changed_since(self, time_ns: int) -> set[str]:
        """The files that were read, and were written at this time or later."""
        stamps = ((path, self.stamps[path]) for path in self.contents)
        return {path for path, found in stamps if found and found[_CHANGED_AT] >= time_ns}

    def _walk(self) -> None:
        # The root's folders take turns, so that a link to a huge tree crowds out no other.
        branches = deque(deque([(path, 1)]) for path in self._visit(self.root.path))
        while branches and len(self.stamps) - len(self.contents) < MAX_DIRECTORIES:
            path, depth = (branch := branches.popleft()).popleft()
            inner = self._visit(path)
            if depth < MAX_DEPTH:
                branch.extend((each, depth + 1) for each in inner[: MAX_DIRECTORIES - len(branch)])
            if branch:
                branches.append(branch)
        if branches or self.truncated:
            self.truncated = True
            problem = f"only {MAX_DIRECTORIES} directories are searched for skills"
            self._fail(self.root.path, f"{problem}; move large trees out of this folder")

    def _visit(self, directory: str) -> list[str]:
        """Load the directory's skill, if it is one, and return its subdirectories."""
        if not self._remember(directory) or (real := self._real(directory)) in self._visited:
            return []
        self._visited.add(real)
        if not self._within_bounds(directory):
            if not self.root.plugin_id:
                self._fail(directory, self._out_of_bounds)
            return []
        try:
            kinds = self.files.list_folder(Path(real))
        except NotADirectoryError:
            return []
        except OSError as error:
            self._fail(directory, error)
            return []
        if len(kinds) > MAX_DIRECTORIES:
            self.truncated = True
        if named := [name for name in kinds if name.lower() == "skill.md"]:
            self._load(os.path.join(directory, min(named)), directory)
        return [
            os.path.join(directory, name)
            for name in sorted(itertools.islice(kinds, MAX_DIRECTORIES + 1))
            if kinds[name] in ("link", "folder")
            and not (name.startswith(".") or name in _NEVER_SKILLS)
        ]

    def _load(self, file: str, directory: str) -> None:
        path = encodable(self._real(file))
        name = encodable(os.path.basename(directory))
        try:
            skill = parse_skill(
                self._read(file), path=path, folder_name=name, scope=self.root.scope
            )
        except (OSError, ValueError) as error:
            self._fail(file, error)
            return
        if self._is_named(extras := f"{directory}/{EXTRAS}"):
            try:
                skill = with_extras(skill, self._read(extras))
            except (OSError, ValueError) as error:
                self._fail(extras, error)
                skill = skill._replace(implicit=False)  # that may be what the file says
        if plugin_id := self.root.plugin_id:
            skill.listing.name = f"{plugin_id.partition('@')[0]}:{skill.listing.name}"
            skill.listing.plugin_id = plugin_id
        self.skills.append(skill)

    @property
    def _out_of_bounds(self) -> str:
        place = "the plugin's folder" if self.root.plugin_id else "a project that is not trusted"
        return f"it is a link that leads out of {place}"

    def _within_bounds(self, path: str) -> bool:
        boundary = self.root.boundary
        return not boundary or is_within(self._real(path), [self._real(boundary)])

    def _real(self, path: str | Path) -> str:
        return str(real_path(self.files, path))

    def _is_named(self, path: str) -> bool:
        """Whether anything has this name, even a link that leads nowhere."""
        folder, name = os.path.split(path)
        try:
            return self.files.stat(Path(self._real(folder), name)) is not None
        except OSError:
            return False

    def _read(self, path: str) -> bytes:
        self._remember(path)
        self.contents[path] = 0
        real = self._real(path)
        if not self._within_bounds(real):
            raise ValueError(self._out_of_bounds)
        if real != path and not self._may_read(Path(real)):
            raise ValueError("it links to a file that is hidden from the model")
        content = read_skill_file(real, self.files)
        self.contents[path] = hash(content)
        return content

    def _remember(self, path: str) -> bool:
        """Note a path's stamp before it is read, so that a change shows. False if it is missing."""
        if self.files is DISK:
            return bool(self.stamps.setdefault(path, stamp(path)))
        self.stamps[path] = None  # such a scan is used once
        return bool(followed(self.files, path))

    def _fail(self, path: str, problem: object) -> None:
        self.errors.append(SkillErrorInfo(encodable(path), encodable(problem)))


class Scans:
    """A cache that checks the disk on every use, so no answer waits for a watcher to be fresh."""

    def __init__(self, may_read: Callable[[Path], bool], filesystem: Filesystem) -> None:
        self._filesystem = filesystem
        self._may_read = may_read
        self.latest: dict[Root, Scan] = {}
        self._scanning = asyncio.Lock()

    async def current(self, roots: Sequence[Root], force: bool = False) -> list[Scan]:
        known = [scan for root in roots if not force and (scan := self.latest.get(root))]
        checks = (scan.is_current() for scan in known)  # they run in the thread, with no lock held
        if len(known) == len(roots) and await self._filesystem.run(all, checks):
            return known
        async with self._scanning:  # many threads that miss at once share one scan
            cached = [None if force else self.latest.get(root) for root in roots]
            scans = await self._filesystem.run(self._refreshed, roots, cached)
            self.latest.update(zip(roots, scans, strict=True))
            while len(self.latest) > _CACHED_SCANS:
                del self.latest[next(iter(self.latest))]
        return scans

    def _refreshed(self, roots: Sequence[Root], cached: list[Scan | None]) -> list[Scan]:
        return [
            scan if scan and scan.is_current() else Scan(root, self._may_read)
            for root, scan in zip(roots, cached, strict=True)
        ]
