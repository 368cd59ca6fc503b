"""A sandbox's rules for the disk at one moment. Mounts and path checks both come from them."""

import copy
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from turngate.exec import disk
from turngate.exec.disk import is_within, lineage, listing, steps
from turngate.exec.read_only.protected import TOOL_SETTINGS, Protected
from turngate.exec.tree_index import PROTECTED_NAMES

Access = Literal["write", "read"]


@dataclass
class Secrecy:
    """What a sandbox keeps from the model. All paths but `names` have their links resolved."""

    hidden: set[str] = field(default_factory=set)
    visible: set[str] = field(default_factory=set)
    """Exceptions inside what is hidden, such as a workspace."""
    scrubbed: dict[str, bytes] = field(default_factory=dict)
    """Files of settings, each with the content that commands see in its place."""
    copies: dict[str, bytes] = field(default_factory=dict)
    """Files of settings that have no secret, and lie where the rest is hidden."""
    links: set[str] = field(default_factory=set)
    """The links on the way to what is visible."""
    homes: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """The paths by which all of these were found."""
    is_credential: Callable[[str], bool] = lambda _: False
    """Judges a file in a project or the home, even one that the search has not found."""

    def hides(self, path: str) -> bool:
        """Whether a path is hidden whole. The deepest rule above it decides."""
        for each in lineage(path):
            if each in self.hidden or each in self.visible:
                return each in self.hidden
        return False

    def shows(self, path: str) -> bool:
        """Whether a command finds the host's file at this path, scrubbed or not."""
        # A sandbox has its own. The host's would show the server's environment and open files.
        if path.startswith(("/dev/", "/proc/")):
            shared = [each for each in self.visible if each.startswith("/dev/")]
            return is_within(path, shared) and not self.hides(path)
        return not self.hides(path)

    def may_read(self, real_path: Path) -> bool:
        """Whether the server may read this file for the model."""
        path = str(real_path)
        return self.shows(path) and path not in self.scrubbed and not self.is_credential(path)


class Layout:
    """Where commands may write, given what is secret. The deepest rule above a path decides."""

    def __init__(self, roots: Collection[str], protected: Protected, secrecy: Secrecy) -> None:
        self.made_ns = time.time_ns()
        self.original = self
        """The layout of which this one is a renewal, or itself."""
        self.roots = roots
        self.secrecy = secrecy
        self.rules: dict[str, Access] = {"/": "read"}
        self.rules |= dict.fromkeys(roots, "write")
        self.placeholders: Protected = {}
        """Protected paths that do not exist, and so need something to mount over."""
        if roots:
            self._protect_all(protected)
        self.protected = [path for path, rule in self.rules.items() if rule == "read"]
        """What is read-only because something obeys it, and not only because it is secret."""
        self.rules = {path: rule for path, rule in self.rules.items() if not secrecy.hides(path)}
        self.rules |= dict.fromkeys(secrecy.hidden, "read")

    def renewed(self) -> "Layout":
        """The same rules as of now, to whose hidden paths and links the caller may add."""
        new = copy.copy(self)
        new.made_ns = time.time_ns()
        old = self.secrecy
        new.secrecy = replace(old, hidden={*old.hidden}, links={*old.links})
        return new

    def may_read(self, real_path: Path) -> bool:
        return self.secrecy.may_read(real_path)

    def may_write(self, real_path: Path) -> bool:
        """Whether a patch needs no approval here. Unlike a mount, it can refuse a new name."""
        for each in lineage(str(real_path)):
            if each in self.rules:
                return self.rules[each] == "write" and self.may_read(real_path)
            if os.path.basename(each) in (*PROTECTED_NAMES, *TOOL_SETTINGS, ".gitmodules"):
                break
        return False

    def is_open(self, real_path: str) -> bool:
        """Whether a command that has this layout can write a path."""
        return self.rule(real_path) == "write"

    def rule(self, path: str) -> Access:
        while path not in self.rules:
            path = path.rpartition("/")[0] or "/"
        return self.rules[path]

    def _protect_all(self, protected: Protected) -> None:
        ways = {path: _way_to(path) for path in (*protected, *self.secrecy.names)}
        ends: Protected = {}
        for path, is_file in protected.items():
            if ways[path]:
                end = ways[path][-1][0]
                ends[end] = is_file and os.path.basename(end) == os.path.basename(path)
        closed = {os.path.dirname(end) for end in ends if "*" in os.path.basename(end)}
        # All of these first: what follows adds writable rules, and none may land inside them.
        unplaceable = [end for end in sorted(ends) if not self._protect(end, ends[end], closed)]
        # A hidden home is made anew, so an entry that a command added there would be lost.
        closed.update(filter(disk.isdir, self.secrecy.hidden.intersection(self.secrecy.homes)))
        for folder in sorted(closed.union(map(os.path.dirname, unplaceable))):
            self._freeze(folder)
        for way in ways.values():
            self._hold_in_place(way)

    def _protect(self, path: str, is_file: bool, closed: set[str]) -> bool:
        """Make a path read-only. False if it is missing and gets no placeholder."""
        if self.rule(path) != "write" or disk.islink(path):
            return True
        mode, _ = disk.entry(path)
        if not mode:
            folder = os.path.dirname(path)
            if folder in closed or not disk.access(folder, os.W_OK | os.X_OK):
                return False
            self.placeholders[path] = is_file
        elif mode & stat.S_ISVTX:  # another command's, to be shared
            self.placeholders[path] = not stat.S_ISDIR(mode)
        self.rules[path] = "read"
        return True

    def _hold_in_place(self, way: list[tuple[str, bool]]) -> None:
        """Let no step on the way to a protected path be swapped for another."""
        for step, is_link in way:
            if is_link:
                self._freeze(os.path.dirname(step))
            elif step != way[-1][0] and self.rule(step) == "write":
                self.rules[step] = "write"  # a mount point cannot be renamed or removed

    def _freeze(self, folder: str) -> None:
        """Fix a folder's names, but not what they hold. Nothing can be mounted over a link."""
        if self.rule(folder) == "write":
            self.rules[folder] = "read"
            entries = listing(folder)
            for name in (*entries.folders, *entries.files):
                self.rules.setdefault(os.path.join(folder, name), "write")


def _way_to(path: str) -> list[tuple[str, bool]]:
    """The steps to a path, but none below a folder that is only a sandbox's placeholder."""
    way = list(steps(path))
    if len(way) > 1:
        folder, _ = way[-2]
        marks = disk.entry(folder)[0] & (stat.S_ISVTX | stat.S_IWOTH)  # /tmp has both
        if marks == stat.S_ISVTX and disk.access(folder, os.R_OK) and not listing(folder).names:
            way.pop()
    return way


def honest_roots(roots: Iterable[str], writable: Iterable[str]) -> list[str]:
    """The roots resolved, but none that a command could have redirected with a link."""
    real = {root: disk.realpath(root) for root in writable}

    def is_honest(root: str) -> bool:
        others = {path for name, path in real.items() if name != root}
        return not any(is_link and is_within(step, others) for step, is_link in steps(root))

    return [disk.realpath(root) for root in roots if disk.exists(root) and is_honest(root)]
