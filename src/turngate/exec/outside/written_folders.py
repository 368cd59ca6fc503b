"""Remembers the folders that sandboxed commands could write, for all servers of a home. It blocks.

The record is a file of git's settings, with which git refuses every repository in those folders.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from turngate.exec.disk import is_within, lineage, read_settings, until_changed

# Git reads the last value of these before it touches an index, an object or a remote. It fails on a
# bad one, which it prints. So a later file can take the refusal back.
_VERDICT = '[core]\nmultiPackIndex = "{}"\n[protocol]\nversion = "{}"\n'
_WHY = "a sandboxed command could have made this repository; if it is yours, run turngate trust"
_VERDICTS = {"refuse": _VERDICT.format(_WHY, _WHY), "allow": _VERDICT.format("true", 2)}


class WrittenFolders:
    """Knows where a command could have made a repository, and where one is running now."""

    def __init__(self, state: Path, home: str) -> None:
        self._folder = state / "sandbox"
        self._home = home
        self._record = str(self._folder / "gitconfig")

    def add(self, roots: Mapping[str, bool]) -> None:
        """Note a command's writable folders, each with whether it can write its top `.git`."""
        known = _read(self._record)
        if all(root in known and known[root] >= top for root, top in roots.items()):
            return
        with self._locked():
            known = _read(self._record)
            known = known | {root: top or known.get(root, False) for root, top in roots.items()}
            self._write("gitconfig", self._as_settings(known))

    def git_files(self, cwd: str, exceptions: Mapping[str, str]) -> list[str]:
        """The files of settings for a program in `cwd`: the record, then these exceptions to it."""
        name = f"{_digest(cwd)}.gitconfig"
        with contextlib.suppress(OSError), self._locked():  # without it git only refuses more
            self._write(name, _includes(exceptions))
        return [self._record, f"{self._folder}/{name}"]

    def could_have_made(self, top: str) -> bool:
        """Whether a command could have made the repository of this checkout."""
        known = _read(self._record)
        return known.get(top, False) or self._is_below(top, known)

    def lock_files(self, roots: Iterable[str]) -> list[str]:
        """The files on which a command with these writable folders holds a lock while it runs."""
        return [f"{self._folder}/{_digest(root)}.lock" for root in roots]

    def is_being_written(self, folder: str) -> bool:
        """Whether a command runs that can write a folder above this one."""
        for path in self.lock_files(lineage(os.path.dirname(folder))):
            with contextlib.suppress(FileNotFoundError), open(path) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
        return False

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with open(self._folder / "lock", "w", opener=_open_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for name, text in _VERDICTS.items():
                self._write(name, text)
            yield

    def _write(self, name: str, text: str) -> None:
        if read_settings(f"{self._folder}/{name}") != text:
            with open(self._folder / "draft", "wb", opener=_open_private) as draft:
                draft.write(os.fsencode(text))
            os.replace(draft.name, self._folder / name)

    def _is_below(self, path: str, roots: Iterable[str]) -> bool:
        dots = f"{os.path.realpath(self._home)}/."  # read-only, unless a root lies among them
        outer = {root for root in roots if root.startswith(dots) or not path.startswith(dots)}
        return is_within(os.path.dirname(path), outer - {path})

    def _as_settings(self, known: Mapping[str, bool]) -> str:
        home = os.path.realpath(self._home)
        text = "".join(f"#{top:d}{quote(os.fsencode(root))}\n" for root, top in known.items())
        for root in sorted(each for each in known if not self._is_below(each, known)):
            rules = dict.fromkeys(at_and_below(root), "refuse")
            if not known[root]:
                rules |= dict.fromkeys(at_and_below(f"{root}/.git"), "allow")
            if is_within(home, [root]):
                rules[f"{at(home)}/.*/"] = "allow"
            text += _includes(rules)
        return text


def at(git_folder: str) -> str:
    """The condition of an `includeIf` that holds for one git folder."""
    return "gitdir:" + re.sub(r"[*?[\\]", r"\\\g<0>", git_folder).replace("\n", "?")


def at_and_below(folder: str) -> list[str]:
    """The conditions that hold for all git folders at or below a folder."""
    return [at(folder), f"{at(folder.rstrip('/'))}/"]


def _includes(files: Mapping[str, str]) -> str:
    """Git's settings that include a file under each condition."""
    escape = functools.partial(re.sub, r'["\\]', r"\\\g<0>")
    pairs = (map(escape, pair) for pair in files.items())
    return "".join(f'[includeIf "{condition}"] path = "{file}"\n' for condition, file in pairs)


def _digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


@until_changed
def _read(settings: str) -> dict[str, bool]:
    with contextlib.suppress(FileNotFoundError):
        notes = re.findall(rb"(?m)^#(.)(.*)", Path(settings).read_bytes())
        return {unquote(root, errors="surrogateescape"): top == b"1" for top, root in notes}
    return {}


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
