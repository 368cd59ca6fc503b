"""Finds a project's root, its worktrees and what git tracks there, without running git.

All of it blocks.
"""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

_LONGEST_PATH = 4096


def find_root(folder: Path, markers: Sequence[str] = (".git",)) -> Path:
    """The nearest folder at or above `folder` that holds a marker, or else `folder` itself."""
    for each in chain([folder], folder.parents):
        if _is_sticky(each):
            break  # a shared folder such as /tmp, where any command can leave a marker
        if any(_has_marker(each, name) for name in markers):
            return each
    return folder


def is_repository(root: Path) -> bool:
    """Whether `root` has a `.git` that leads to a repository. An empty one does not."""
    if os.path.isfile(f"{root}/.git"):
        return os.path.lexists(_git_folder(root) / "HEAD")
    return os.path.lexists(f"{root}/.git/HEAD")


def main_checkout(root: Path) -> Path | None:
    """The root of the repository of which `root` is a linked worktree, if it is one.

    Anyone can write a `.git` file, so the repository must name the worktree too.
    """
    record = _git_folder(root)
    checkout = record.parent.parent.parent
    if record.parent != _git_folder(checkout) / "worktrees":
        return None
    return checkout if os.path.realpath(_worktree_of(record)) == str(root) else None


def worktrees(checkout: Path) -> list[Path]:
    """The linked worktrees that a repository names, whether or not they still exist."""
    records = _git_folder(checkout).glob("worktrees/*/gitdir")
    return [_worktree_of(each.parent) for each in records]


def is_tracked(checkout: Path, worktree: Path, file: Path, content: bytes) -> bool:
    """Whether git has checked out or staged this content for a file in a worktree of `checkout`."""
    name = re.escape(os.fsencode(os.path.relpath(os.path.realpath(file), worktree)))
    # An entry of the index ends with the hash, flags and path. Format 4 abbreviates the path.
    known = b"(?:%s)" % b"|".join(map(re.escape, blob_names(content)))
    for file_of_record in _git_folder(checkout).glob("worktrees/*/*index*"):
        if os.path.realpath(_worktree_of(file_of_record.parent)) == str(worktree):
            with contextlib.suppress(OSError):  # git's lock file comes and goes
                index = file_of_record.read_bytes()
                is_format_4 = index.startswith(b"DIRC\0\0\0\4")
                entry = known if is_format_4 else b"%s.{2,4}%s\0" % (known, name)
                if re.search(entry, index, re.DOTALL):
                    return True
    return False


def blob_names(content: bytes) -> list[bytes]:
    """Each hash under which git may hold this content. Its index has them as plain bytes."""
    texts = {content, content.replace(b"\r\n", b"\n")}  # as `core.autocrlf` stores it
    blobs = [b"blob %d\0%s" % (len(text), text) for text in texts]
    return [hashlib.new(kind, blob).digest() for kind in ("sha1", "sha256") for blob in blobs]


def linked_git_folder(dot_git: Path) -> Path | None:
    """The folder that `.git` names, if it is a file, as in a worktree or a submodule."""
    line = first_line(dot_git)
    named = line.removeprefix("gitdir:").strip()
    return dot_git.parent / named if line.startswith("gitdir:") else None


def _worktree_of(record: Path) -> Path:
    """The worktree that a folder in `.git/worktrees` stands for."""
    return (record / first_line(record / "gitdir")).parent


def _has_marker(folder: Path, name: str) -> bool:
    if name == ".git":
        return is_repository(folder)
    # The sandbox puts a sticky folder in place of a protected name that is missing.
    return os.path.lexists(folder / name) and not _is_sticky(folder / name)


def _is_sticky(path: Path) -> bool:
    try:
        return bool(os.stat(path).st_mode & stat.S_ISVTX)
    except OSError:
        return False


def _git_folder(root: Path) -> Path:
    """The real path of `.git`, or of the folder that it names if it is a file."""
    return Path(os.path.realpath(linked_git_folder(root / ".git") or root / ".git"))


def first_line(path: Path) -> str:
    """The first line of a regular file, or nothing if there is none to read."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.readline(_LONGEST_PATH).partition(b"\0")[0].strip())
