"""What a sandboxed command may touch. Mounts and path checks both come from one layout."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Access = Literal["write", "read", "hidden"]

PROTECTED_NAMES = (".git", ".codex", ".agents")
_KERNEL_FOLDERS = (Path("/dev"), Path("/proc"))
_MOST_LINKS = 40


class SandboxUnavailableError(Exception):
    """Bubblewrap is missing or cannot work here. The message says what to do."""


@dataclass(frozen=True)
class Sandbox:
    network: bool
    workspace_roots: tuple[Path, ...]
    writable_roots: tuple[Path, ...]
    scratch: tuple[Path, ...]
    """Writable too, but with no protected names."""
    read_only: tuple[Path, ...]
    hidden: tuple[Path, ...]

    @property
    def untrusted(self) -> tuple[Path, ...]:
        """Where a repository or a command could have put a program."""
        return (*self.workspace_roots, *self.writable_roots, *self.scratch)

    def may_write(self, real_path: Path) -> bool:
        return Layout(self).access(real_path) == "write"

    def may_read(self, real_path: Path) -> bool:
        return Layout(self).access(real_path) != "hidden"


class Layout:
    """A sandbox's rules for the disk as it is now. The deepest rule above a path decides."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.rules: dict[Path, Access] = {Path("/"): "read"}
        self.placeholders: set[Path] = set()
        """Protected paths that do not exist, and so need something to mount over."""
        self.hidden_names = [name for path in sandbox.hidden for name in _matching(path)]
        self.hidden = {_real(path) for path in self.hidden_names}
        roots = _honest_roots([*sandbox.writable_roots, *sandbox.scratch])
        self.rules |= dict.fromkeys(roots, "write")
        protected = [*sandbox.read_only]
        for root in filter(os.path.isdir, sandbox.writable_roots):
            protected += [root / name for name in PROTECTED_NAMES]
            protected += _git_folders(root / ".git")
        protected += [link for folder in protected for link in _linked_files(folder)]
        ways = [list(_steps(path)) for path in protected]
        ends = sorted({way[-1] for way in ways})
        # All of these first: what follows adds writable rules, and none may land inside them.
        unplaceable = [end for end in ends if not self._protect(end)]
        for end in unplaceable:
            self._freeze(end.parent)
        for way in (*ways, *(list(_steps(path)) for path in self.hidden_names)):
            self._hold_in_place(way)
        self.rules = {path: rule for path, rule in self.rules.items() if not self._is_hidden(path)}

    def access(self, path: Path) -> Access:
        return "hidden" if self._is_hidden(path) else self._rule(path)

    def _rule(self, path: Path) -> Access:
        return next(self.rules[each] for each in (path, *path.parents) if each in self.rules)

    def _is_hidden(self, path: Path) -> bool:
        if any(path.is_relative_to(each) for each in self.hidden):
            return True
        # A sandbox has its own. The host's would show the server's environment and open files.
        own = any(path.is_relative_to(each) for each in _KERNEL_FOLDERS)
        shared = any(
            path.is_relative_to(each) for each in self.rules if each.parts[1:2] == ("dev",)
        )
        return own and not shared

    def _protect(self, path: Path) -> bool:
        """False if it is missing and no placeholder can be made."""
        if self._rule(path) != "write" or os.path.islink(path):
            return True
        try:
            mode = path.lstat().st_mode
        except OSError:
            if not os.access(path.parent, os.W_OK | os.X_OK):
                return False
            self.placeholders.add(path)
        else:
            if stat.S_ISDIR(mode) and mode & stat.S_ISVTX:
                self.placeholders.add(path)  # another command's, to be shared
        self.rules[path] = "read"
        return True

    def _hold_in_place(self, way: list[Path]) -> None:
        """Let no step on the way to a protected path be swapped for another."""
        for step in way:
            if os.path.islink(step):
                self._freeze(step.parent)
            elif step != way[-1] and self._rule(step) == "write":
                self.rules[step] = "write"  # a mount point cannot be renamed or removed

    def _freeze(self, folder: Path) -> None:
        """Fix a folder's names, but not what they hold. Nothing can be mounted over a link."""
        if self._rule(folder) == "write":
            self.rules[folder] = "read"
            for entry in entries(folder):
                if not entry.is_symlink() and entry.name not in PROTECTED_NAMES:
                    self.rules.setdefault(Path(entry.path), "write")


def entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _matching(path: Path) -> list[Path]:
    return list(path.parent.glob(path.name)) if path.name.startswith("*") else [path]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _steps(path: Path) -> Iterator[Path]:
    """Each name that the kernel passes on the way to `path`, up to the first dead end."""
    here, ahead, links = Path("/"), list(path.parts), 0
    while ahead and links < _MOST_LINKS:
        name = ahead.pop(0)
        step = here.parent if name == ".." else here / name
        yield step
        if os.path.islink(step):
            ahead[:0] = step.readlink().parts
            links += 1
        elif os.path.isdir(step):
            here = step
        else:
            return


def _honest_roots(roots: list[Path]) -> list[Path]:
    """Resolved, and without any that a command could have redirected with a link of its own."""
    real = {root: _real(root) for root in roots}
    return [
        real[root]
        for root in roots
        if os.path.exists(root)
        and not any(
            os.path.islink(step) and step.is_relative_to(other)
            for step in _steps(root)
            for name, other in real.items()
            if name != root
        )
    ]


def _git_folders(dot_git: Path) -> list[Path]:
    """Where the `.git` file of a worktree or a submodule leads."""
    if not (line := _first_line(dot_git)).startswith("gitdir:"):
        return []
    own = dot_git.parent / line.removeprefix("gitdir:").strip()
    common = _first_line(own / "commondir")
    return [own, own / common] if common else [own]


def _first_line(path: Path) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.readline(4096).partition(b"\0")[0].strip())


def _linked_files(folder: Path) -> list[Path]:
    """Such as a `config.toml` that is kept in a repository of dotfiles."""
    links = (entry.path for entry in entries(folder) if entry.is_symlink())
    return [Path(link) for link in links if not os.path.isdir(link)]
