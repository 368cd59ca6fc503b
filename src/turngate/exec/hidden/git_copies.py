"""Covers the secrets that git keeps though they were never committed. It blocks.

They lie in stashes, in the objects that a dropped stash or an undone `git add` leaves behind, and
in the log of a `git pull` from a URL with a password.
"""

import functools
import itertools
import os
import re
import sys
import zlib
from collections.abc import Iterator

from turngate.disk import birth_time
from turngate.exec import disk
from turngate.exec.disk import (
    MAX_SETTINGS_BYTES,
    Stamp,
    keep_latest,
    listing,
    matching,
    read_resolved,
    read_settings,
    stamp,
    until_changed,
)
from turngate.exec.hidden.credentials import KEY_NAME
from turngate.exec.hidden.git_objects import ObjectStore, Pack
from turngate.exec.hidden.local_settings import has_login, may_be_settings
from turngate.exec.hidden.stores import is_login_file, original_name
from turngate.exec.looks import look
from turngate.exec.repositories.git_settings import git_folders
from turngate.exec.tree_index import DOWNLOADED
from turngate.redaction import without_user
from turngate.regex import lazy_regex
from turngate.repository import blob_names
from turngate.secrets import RANDOM_PART, removed_words, scrub

MOST_COPIED_BYTES = 32 << 20
"""Each command gets its own copy of a pack that holds a secret. A larger one looks empty."""
_MOST_SEARCHES = 32
_COPY_AGE_SECONDS = 2
_EMPTY_BLOB = zlib.compress(b"blob 0\0")
_STASH_MESSAGE = lazy_regex(
    rb"\n\n(?:WIP on|On|index on|untracked files on) (?:\S+|\(no branch\)):"
)
_LOGIN_IN_URL = lazy_regex(r"https?://[^\s/]+@")


def git_covers(repository: str, covered: list[str], *, is_worked_on: bool) -> dict[str, bytes]:
    """The files of a repository that hold a secret, each with what commands see in its place.

    `covered` are its hidden and scrubbed files.
    """
    folder = disk.realpath(git_folders(f"{repository}/.git")[-1])
    checkouts = [folder, *matching(f"{folder}/worktrees", "*")]
    paths = [f"{each}/logs/HEAD" for each in checkouts]
    paths += _files_below(f"{folder}/logs/refs/heads")
    found = {disk.realpath(path): clean for path in paths if (clean := _log_without_logins(path))}
    store = _store(folder)
    names = _stashed_or_left_over(store, checkouts, is_worked_on)
    of_files = {name for path in covered for name in _blob_names(path)}
    # `git gc` packs what is staged too, and it stays there once it is unstaged.
    packed = {name: pack for name in of_files - names for pack in store.packs if _span(pack, name)}
    names.update(packed)
    for index in (f"{each}/index" for each in checkouts) if names else ():
        names -= _staged(index, frozenset(names), stamp(index))
    names -= {name for name in names & packed.keys() if _is_committed(folder, name, packed[name])}
    for pack in store.packs if names else ():
        if spans := tuple(filter(None, (_span(pack, name) for name in sorted(names)))):
            found[pack.path] = _blanked(pack.path, spans, stamp(pack.path))
    loose = filter(disk.isfile, map(store.loose_path, names | of_files))
    return found | dict.fromkeys(map(disk.realpath, loose), _EMPTY_BLOB)


def _stashed_or_left_over(store: ObjectStore, checkouts: list[str], is_worked_on: bool) -> set[str]:
    """The objects with a secret that are in a stash, or that nothing refers to."""
    folder = store.git_folder
    stashes = re.findall(r"(?m)^\w+ ([0-9a-f]{40,64}) ", read_settings(f"{folder}/logs/refs/stash"))
    stashes += _packed_stashes(store, is_worked_on, stamp(f"{folder}/logs/refs"))
    # A home has many repositories. Each `git add` and `git stash` changes a checkout's folder,
    # which is quicker to check than all those of the objects.
    watched = matching(store.folder, "*") if is_worked_on else checkouts
    left_over = _left_over(store, is_worked_on, tuple(map(stamp, watched)))
    return left_over.union(*(_stashed(folder, stash) for stash in stashes))


def _files_below(top: str) -> Iterator[str]:
    folders = [top]
    for folder in folders:
        entries = listing(folder)
        folders += [f"{folder}/{name}" for name in entries.folders]
        yield from (f"{folder}/{name}" for name in (*entries.files, *entries.links))


@until_changed
def _log_without_logins(path: str) -> bytes | None:
    try:
        text = os.fsdecode(read_resolved(path, MOST_COPIED_BYTES))
    except OSError:
        return None
    return os.fsencode(without_user(text)) if _LOGIN_IN_URL.search(text) else None


@until_changed
def _blob_names(path: str) -> list[str]:
    content = os.fsencode(read_settings(path))
    return [name.hex() for name in blob_names(content)] if content else []


_span = functools.lru_cache(4096)(Pack.span)


@look
@functools.lru_cache(1024)
def _is_committed(folder: str, blob: str, _found_in: Pack) -> bool:
    """Whether a commit is known to hold a blob. It climbs from the blob through the trees."""
    store = _store(folder)
    recent = {name: _summary(store, name) for name in _not_yet_history(store)}
    pending = [blob]
    for _ in range(_MOST_SEARCHES):
        sought = pending.pop()
        likely = (name for pack in store.packs for name in pack.likely_holders(sought))
        summaries = ((name, _summary(store, name)) for name in likely)
        for name, (kind, held) in itertools.chain(recent.items(), summaries):
            if sought in held:
                if kind == "commit":
                    return True
                pending.append(name)
        if not pending:
            break
    return False


@keep_latest(4)
def _blanked(pack: str, spans: tuple[range, ...], _stamp: Stamp | None) -> bytes:
    """A pack with zeros in these places. Git still reads its other objects."""
    if os.path.getsize(pack) > MOST_COPIED_BYTES:
        return b""
    content = bytearray(read_resolved(pack, MOST_COPIED_BYTES))
    for span in spans:
        content[span.start : span.stop] = bytes(len(span))
    return bytes(content)


@look
@functools.lru_cache(1024)
def _stashed(folder: str, stash: str) -> list[str]:
    """The objects of a stash with a secret that the commit below it does not have."""
    store = _store(folder)
    parents = re.findall(r"(?m)^parent ([0-9a-f]+)$", os.fsdecode(store.read(stash).content))
    if not parents:
        return []
    # The other parents hold what was staged and what was untracked.
    base, *trees = (_tree_of(store, each) for each in (parents[0], stash, *parents[1:3]))
    pending = {("/", tree, base) for tree in trees}
    seen = set()
    found = set()
    while pending:
        seen.add(change := pending.pop())
        path, name, old = change
        if path.endswith("/"):
            # Only a path's end tells of a secret. So a tree that holds itself is read only once.
            end = "/" + "/".join(path[1:].split("/")[-3:])
            before = store.entries(old)
            pending |= {
                (end + entry, new, before.get(entry, ""))
                for entry, new in store.entries(name).items()
                if new != before.get(entry) and entry.rstrip("/") not in DOWNLOADED
            } - seen
        elif _adds_a_secret(store, path, name, old):
            found.add(name)
    return sorted(found)


def _adds_a_secret(store: ObjectStore, path: str, name: str, old: str) -> bool:
    base = original_name(os.path.basename(path))
    is_key = bool(KEY_NAME.search(base))
    is_login = is_key or is_login_file(base) or base.endswith(".pem")
    if not (is_login or may_be_settings(path)):
        return False
    if is_key and not old:
        return True
    text = _text(store, name)
    added = removed_words(text, f"{scrub(text)} {_text(store, old)}")
    return any(is_login or RANDOM_PART.search(word) for word in added)


@look
@keep_latest(1024)
def _packed_stashes(store: ObjectStore, in_copies: bool, logs: Stamp | None) -> list[str]:
    """The stashes in the packs that may hold one which the list of stashes lacks.

    Those are the packs made here before the list last changed and, if `in_copies`, copied ones.
    """
    began = birth_time(f"{store.git_folder}/logs/refs") * 1e9

    def may_hold_one(pack: Pack) -> bool:
        try:
            index = os.stat(pack.index)
        except OSError:
            return False
        # A download brings no stash. A local clone or a copy does, and keeps the older `mtime`.
        is_copy = index.st_ctime > index.st_mtime + _COPY_AGE_SECONDS
        is_from_before = bool(logs and began <= index.st_ctime_ns and index.st_mtime_ns <= logs[1])
        return is_from_before or (in_copies and is_copy)

    return [name for pack in filter(may_hold_one, store.packs) for name in _stashes_in(pack)]


@functools.lru_cache(1024)
def _stashes_in(pack: Pack) -> list[str]:
    merges = (commit for commit in pack.commits() if commit[1].count(b"\nparent ") > 1)
    return [name for name, content in merges if _STASH_MESSAGE.search(content)]


@look
@keep_latest(1024)
def _left_over(
    store: ObjectStore, _worked_on: bool, _changes: tuple[Stamp | None, ...]
) -> set[str]:
    return _left_over_search(store.git_folder).run(store)


class _LeftOverSearch:
    """Finds a repository's files with a secret that are in no commit, going by their content.

    What `git gc` has put in an ordinary pack is history, so only the other objects are read. They
    never change, so a later run reads only the new ones.
    """

    def __init__(self) -> None:
        self._summaries: dict[str, tuple[str, tuple[str, ...]]] = {}
        self._has_login: dict[str, bool] = {}

    def run(self, store: ObjectStore) -> set[str]:
        names = _not_yet_history(store)
        unreached = {name: self._summaries.get(name) or _summary(store, name) for name in names}
        self._summaries = dict(unreached)
        pending = [name for name, (kind, _) in unreached.items() if kind == "commit"]
        for name in pending:
            if name in unreached:
                pending += unreached.pop(name)[1]
        known = self._has_login
        self._has_login = verdicts = {
            name: known[name] if name in known else has_login(_text(store, name))
            for name, (kind, _) in unreached.items()
            if kind == "blob"
        }
        return {name for name in verdicts if verdicts[name]}


@functools.lru_cache(16)
def _left_over_search(_folder: str) -> _LeftOverSearch:
    return _LeftOverSearch()


@keep_latest(256)
def _staged(index: str, names: frozenset[str], _stamp: Stamp | None) -> set[str]:
    """Those of these objects that an index holds, which the user has chosen to share."""
    try:
        entries = read_resolved(index, MOST_COPIED_BYTES)
    except OSError:
        return set()
    return {name for name in names if bytes.fromhex(name) in entries}


def _not_yet_history(store: ObjectStore) -> Iterator[str]:
    for start in listing(store.folder).folders:
        names = (start + rest for rest in listing(f"{store.folder}/{start}").files)
        yield from (name for name in names if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", name))
    for pack in store.packs:
        yield from pack.names() if pack.is_cruft else ()


def _summary(store: ObjectStore, name: str) -> tuple[str, tuple[str, ...]]:
    """An object's kind, and the trees and files that it holds. A stash counts as holding none."""
    kind, start = store.read(name, limit=2000)
    if kind == "tree":
        return kind, tuple(map(sys.intern, store.entries(name).values()))
    is_history = kind == "commit" and not _STASH_MESSAGE.search(start)
    return kind, (_tree_of(store, name),) if is_history else ()


def _store(folder: str) -> ObjectStore:
    return _with_packs(folder, stamp(f"{folder}/objects/pack"))


@look
@keep_latest(1024)
def _with_packs(folder: str, _packs: Stamp | None) -> ObjectStore:
    return ObjectStore(folder)


def _tree_of(store: ObjectStore, commit: str) -> str:
    tree = re.match(rb"tree ([0-9a-f]+)", store.read(commit).content)
    return tree[1].decode() if tree else ""


def _text(store: ObjectStore, name: str) -> str:
    return os.fsdecode(store.read(name, MAX_SETTINGS_BYTES).content[:MAX_SETTINGS_BYTES])
