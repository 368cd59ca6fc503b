"""Takes the programs out of each repository that a command could write. It blocks.

No mount can forbid the name `.git` at every depth. The user's own git obeys such a repository when
they enter it, and once it is added to theirs, in every `git status`. Whatever is changed here stays
beside its old place, under a name that ends in `.disarmed`.
"""

import contextlib
import itertools
import os
import shlex
import stat
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from turngate.exec.disk import (
    MAX_SETTINGS_BYTES,
    is_unlistable,
    lineage,
    list_folder,
    listing,
    read_resolved,
    read_settings,
    stamp,
    steps,
)
from turngate.exec.repositories.git_index import MAX_INDEX_BYTES, is_forged
from turngate.exec.repositories.git_inert import (
    SETTINGS_FILES,
    STEPS_THAT_RUN,
    has_hooks,
    inert_settings,
)
from turngate.exec.repositories.git_settings import (
    git_folders,
    hash_bytes,
    is_git_folder,
    relative_programs,
    safe_directories,
)
from turngate.exec.tree_index import project_index
from turngate.filesystem import path_of
from turngate.regex import lazy_regex
from turngate.repository import first_line, main_checkout

_DISARMED = ".disarmed"
_SHARED_INDEX = lazy_regex(r"sharedindex\.[0-9a-f]+")
_PLAIN_LINE = lazy_regex(r"[^\s\0](?:[^\n\r\0]{0,4000}[^\s\0])?\r?\n?")
_PLAIN_PATH = lazy_regex(r"[\w./@+-]+(?: [\w./@+-]+)*")
_BARE_PARTS = ("HEAD", "objects", "refs", "commondir", "hooks", *SETTINGS_FILES)
_CLOCK_TICK_NS = 10_000_000
_MOST_NAMED = 10


class Reach(NamedTuple):
    """Where and since when one command could write."""

    roots: list[str]
    """Its writable folders, but for the temporary ones, which are not searched."""
    rules: Mapping[str, str]
    """Those of its `Layout`."""
    trusted: list[str]
    """The folders that the user trusts."""
    home: str
    git_files: list[str]
    """The user's settings for git, whose `safe.directory` counts as trust too."""
    since_ns: int

    def is_open(self, path: str) -> bool:
        return next(self.rules[each] for each in lineage(path) if each in self.rules) == "write"


def disarm_repositories(reach: Reach, found: Iterable[str] | None = None) -> str:
    """Disarm the repositories that a command could write. Gives the warning, if any.

    They are those among `found`, or else those that a quick search finds.
    """
    notes = []
    for git_path, changes in _Disarming(reach, found).each():
        try:
            for path, kept in itertools.starmap(_set_aside, changes):
                notes.append(f"To restore it: {shlex.join(['mv', '-T', kept, path])}")
        except OSError as error:
            notes.append(f"Not turned off, so read it before you run git: {git_path!r} ({error})")
    if not notes:
        return ""
    if notes[_MOST_NAMED:]:
        notes[_MOST_NAMED:] = [f"There are more. Each original's name ends in {_DISARMED}."]
    cause = (
        "A repository that appeared while a command ran has hooks or settings that your own git"
        " could run outside the sandbox. They are turned off. Read them before you restore them."
    )
    return "\n".join([cause, *notes])


def passed_over(reaches: list[Reach]) -> list[str]:
    """What may be a repository, in the writable folders that the quick search passes over."""
    found: list[str] = []
    pending: list[str] = []
    for root in {root for reach in reaches for root in reach.roots}:
        downloaded, not_entered = project_index(root).sweep()
        found += downloaded
        pending += not_entered
    writable = {path for reach in reaches for path, rule in reach.rules.items() if rule == "write"}
    on_the_way = {above for path in writable for above in lineage(path)}
    while pending:
        folder = pending.pop()
        if not (folder in on_the_way or any(reach.is_open(folder) for reach in reaches)):
            continue
        if is_unlistable(folder):
            with contextlib.suppress(OSError):  # it is another user's
                _allow(folder, stat.S_IRUSR)
        entries = list_folder(folder)
        if ".git" in entries.names:
            found.append(f"{folder}/.git")
        if "HEAD" in entries.names:
            found.append(folder)
        pending += [f"{folder}/{name}" for name in entries.folders if name != ".git"]
    return found


_Changes = Iterator[tuple[str, str]]
"""Paths to set aside, each with the text to put in its place, if any."""


class _Disarming:
    """Finds what must change in the repositories within one command's reach."""

    def __init__(self, reach: Reach, found: Iterable[str] | None) -> None:
        self._reach = reach
        above = []
        if found is None:
            found = (path for root in reach.roots for path in project_index(root).look_at_folders())
            above = [*self._at_and_above_roots()]
        self._found = {
            path
            for path in (*filter(reach.is_open, found), *above)
            if path.endswith("/.git") or is_git_folder(path)
        }

    def each(self) -> Iterator[tuple[str, _Changes]]:
        """Each `.git` and bare repository. Make its changes before asking for the next."""
        if not self._found:
            return
        safe = safe_directories(self._reach.git_files, self._reach.home)
        safe.update(map(os.path.realpath, self._reach.trusted))
        # Folders first, so that the worktrees of a repository are judged by what is left of it.
        for path in sorted(self._found, key=lambda each: (not _is_folder(each), each)):
            if path.removesuffix("/.git") in safe:
                continue
            if _is_folder(path):
                yield path, self._in_repository(path)
            elif self._leads_to_programs(path):  # what it leads to may be the user's own
                yield path, iter([(path, "")])
            yield path, self._named_by_user(path)

    def _named_by_user(self, git_path: str) -> _Changes:
        """What the user's own settings would run here, as with a relative `core.hooksPath`."""
        for name in relative_programs(self._reach.git_files, self._reach.home):
            for top in (git_path.removesuffix("/.git"), git_path):  # a push's hooks run in the last
                path = f"{top}/{name}"
                if os.path.isfile(path) or has_hooks(path) or _is_per_process(path):
                    # A link goes rather than what it leads to, which may be the user's own.
                    links = (step for step, is_link in steps(path) if is_link)
                    made = filter(self._reach.is_open, (*links, os.path.realpath(path)))
                    if first := next(made, None):
                        yield first, ""

    def _at_and_above_roots(self) -> Iterator[str]:
        """What git finds on its way up from a root, which may lie in a temporary folder."""
        folders = {above for root in self._reach.roots for above in lineage(root)}
        for folder in filter(self._reach.is_open, folders):
            if self._reach.is_open(f"{folder}/.git") and os.path.lexists(f"{folder}/.git"):
                yield f"{folder}/.git"
            if is_git_folder(folder):  # it may be a bare repository that the user works in
                parts = filter(None, (stamp(f"{folder}/{name}") for name in _BARE_PARTS))
                if any(part[1] + _CLOCK_TICK_NS >= self._reach.since_ns for part in parts):
                    yield folder

    def _in_repository(self, folder: str) -> _Changes:
        """The changes to a git folder, and to those of its submodules and worktrees."""
        yield from self._armed_parts(folder)
        for top in filter(os.path.isdir, (f"{folder}/modules", f"{folder}/worktrees")):
            below = [top]
            for each in below:
                if os.path.islink(each) or not os.access(each, os.R_OK):
                    yield top, ""
                    break
                below += filter(os.path.isdir, (f"{each}/{name}" for name in listing(each).names))
            else:
                for each in filter(is_git_folder, below):
                    yield from self._armed_parts(each)

    def _leads_to_programs(self, dot_git: str) -> bool:
        """Whether a `.git` file or link leads to programs, or git may read it otherwise."""
        folders = git_folders(dot_git)
        pointer = read_settings(dot_git)
        if pointer and not _PLAIN_LINE.fullmatch(pointer.removeprefix("gitdir: ")):
            return True
        if any(map(_is_per_process, folders)):
            return True
        folders = [*map(os.path.realpath, folders)]
        if main_checkout(Path(dot_git).parent) and not any(map(self._reach.is_open, folders)):
            return False  # a worktree that the user has added
        if len(folders) == 1 and os.path.lexists(f"{folders[0]}/commondir"):
            return True
        return any(any(self._in_repository(folder)) for folder in folders)

    def _armed_parts(self, folder: str) -> _Changes:
        """The paths in one git folder that could make git run something."""

        def is_own_checkout(value: str) -> bool:  # as a submodule names it
            top = os.path.join(folder, value)
            if not _PLAIN_PATH.fullmatch(value) or _is_per_process(top):
                return False
            dot_git = f"{os.path.realpath(top)}/.git"
            is_searched = dot_git in self._found or not self._reach.is_open(dot_git)
            return is_searched and os.path.realpath(git_folders(dot_git)[0]) == folder

        if os.path.lexists(f"{folder}/commondir") and not _is_worktree_record(folder):
            yield f"{folder}/commondir", ""
        for path in (f"{folder}/{name}" for name in SETTINGS_FILES):
            text = read_settings(path)
            if _is_unread(path):
                yield path, ""
            elif (inert := inert_settings(text, is_own_checkout)) != text:
                yield path, inert
        if os.path.islink(f"{folder}/hooks") or has_hooks(f"{folder}/hooks"):
            yield f"{folder}/hooks", ""
        for name, program in STEPS_THAT_RUN.items():
            path = f"{folder}/{name}"
            if _is_unread(path) or program.search(read_settings(path)):
                yield os.path.dirname(path), ""
        for name in sorted({"index", *filter(_SHARED_INDEX.fullmatch, listing(folder).names)}):
            path = f"{folder}/{name}"
            # A forged one can lead git to a repository that no search finds.
            if os.path.islink(path) or _is_forged(path):
                yield path, ""


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _is_unread(path: str) -> bool:
    """Whether git may find more in a file than `read_settings` does."""
    is_read = os.path.isfile(path) and os.path.getsize(path) <= MAX_SETTINGS_BYTES
    return (os.path.lexists(path) and not is_read) or _is_per_process(path)


def _is_worktree_record(folder: str) -> bool:
    """Whether a git folder takes its settings from the repository that it lies in."""
    repository = os.path.dirname(folder).removesuffix("/worktrees")
    pointer = f"{folder}/commondir"
    is_plain = read_settings(pointer) == "../..\n" and not os.path.islink(pointer)
    return is_plain and repository != os.path.dirname(folder) and is_git_folder(repository)


def _is_forged(index: str) -> bool:
    try:
        content = read_resolved(index, MAX_INDEX_BYTES)
    except OSError:
        return os.path.lexists(index)
    folder = os.path.dirname(index)
    shared_folder = os.path.join(folder, first_line(Path(folder, "commondir")))
    has_unseen_parts = not os.access(folder, os.R_OK)
    return has_unseen_parts or is_forged(content, hash_bytes(shared_folder))


def _is_per_process(path: str) -> bool:
    """Whether a path may lead git elsewhere than us, as `/proc/self/cwd` does."""
    return any(step == "/proc" for step, _ in steps(path))


def _set_aside(path: str, replacement: str) -> tuple[str, str]:
    """Give a path a free name beside it, and put any replacement there. It follows no link."""
    folder, name = os.path.split(path)
    names = (f"{name}{f'.{count}' if count else ''}{_DISARMED}" for count in itertools.count())
    kept = next(each for each in names if not os.path.lexists(f"{folder}/{each}"))
    if not os.access(folder, os.W_OK, effective_ids=True):
        _allow(folder, stat.S_IWUSR)
    with _opened(folder) as descriptor:
        os.rename(name, kept, src_dir_fd=descriptor, dst_dir_fd=descriptor)
        if replacement:
            opener = partial(os.open, mode=0o600, dir_fd=descriptor)
            with open(name, "xb", opener=opener) as file:
                file.write(os.fsencode(replacement))
    return path, f"{folder}/{kept}"


def _allow(folder: str, right: int) -> None:
    """Give a folder's owner a right that a command may have taken."""
    with _opened(folder) as descriptor:
        os.chmod(".", os.fstat(descriptor).st_mode | right, dir_fd=descriptor)


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[int]:
    """A descriptor of a folder. OSError if a link is on the way."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        if path_of(descriptor) != folder:
            raise OSError("its folder has moved")
        yield descriptor
    finally:
        os.close(descriptor)
