"""Applies path rules, such as a permission profile's, to the disk as it is now. It blocks.

The rules come on top of what every sandbox does, so they lift the cover of no credential.
"""

import os
import sys
from collections.abc import Sequence

from turngate.exec import disk
from turngate.exec.disk import is_within, lineage, listing, steps
from turngate.exec.sandbox import globs
from turngate.exec.sandbox.layout import Secrecy, honest_roots
from turngate.protocol.permissions import PathAccess, PathRule, is_glob

_WINS_A_TIE: tuple[PathAccess, ...] = ("read", "write", "deny")
"""Of two rules for one path, the later in this order decides."""
_SANDBOXES_OWN = ("/dev", "/proc")


class PathRules:
    """The access that some rules give to each path. `writable` is what a policy adds to them."""

    def __init__(self, rules: Sequence[PathRule], writable: Sequence[str]) -> None:
        self._globs = [
            (disk.realpath(rule.folder), rule.below) for rule in rules if _is_glob_denial(rule)
        ]
        plain = [rule for rule in rules if not _is_glob_denial(rule)]
        self._restricted = [
            rule for rule in plain if rule.access != "write" and rule.kind != "grant"
        ]
        self._matches = [path for each in self._globs for path in globs.find(*each)]
        self._limits: dict[PathAccess, set[str]] = {"read": set(), "deny": set()}
        self._limits["deny"].update(map(disk.realpath, self._matches))
        self._given: dict[str, PathAccess] = {}
        """The rules that are no limits, by real path."""
        self._openings: list[PathRule] = []

        plain += [PathRule("write", path) for path in writable]
        writable = [rule.path for rule in plain if rule.access == "write"]
        for rule in sorted(plain, key=_precedence):
            real = disk.realpath(rule.path)
            if rule.kind == "limit":
                self._limits[rule.access].add(real)
            elif rule.access == "deny":
                self._given[real] = "deny"
            elif rule.kind != "profile" and not self._would_add(rule.access, real):
                continue
            elif _is_direct(rule) and honest_roots([rule.path], writable):
                self._given[real] = rule.access
                self._openings.append(rule)
        if self._given.get("/") == "deny":  # every command starts as a program of this Python's
            self._given.setdefault(disk.realpath(sys.base_prefix), "read")

    def access(self, real_path: str) -> PathAccess:
        if is_within(real_path, self._limits["deny"]) or self._matches_glob(real_path):
            return "deny"
        deepest = (self._given[each] for each in lineage(real_path) if each in self._given)
        access: PathAccess = next(deepest, "read")
        is_capped = access == "write" and is_within(real_path, self._limits["read"])
        return "read" if is_capped else access

    def paths_with(self, access: PathAccess) -> list[str]:
        """The paths that rules open, by the names that they give, and that end up this way."""
        paths = dict.fromkeys(rule.path for rule in self._openings)
        return [path for path in paths if self.access(disk.realpath(path)) == access]

    def not_writable(self) -> list[str]:
        """The paths that must not be changed or created, should they lie in a writable folder."""
        paths = [*(rule.path for rule in self._restricted), *self._matches]
        roots = set(map(disk.realpath, self.paths_with("write")))
        return [path for path in paths if disk.realpath(path) not in roots]

    def hide_denied(self, secrecy: Secrecy) -> None:
        """Hide what the rules deny, but for what deeper ones open."""
        opened = [path for path in self._given if path != "/" and secrecy.shows(path)]
        denied = {path for path in (*self._given, *self._limits["deny"]) if self._denies(path)}
        if "/" in denied:  # bubblewrap needs a root, so each of its entries is hidden instead
            entries = listing("/")
            denied |= {f"/{name}" for name in (*entries.folders, *entries.files)}
        denied = {
            path
            for path in denied - {"/"}
            if self._denies(path) and disk.exists(path) and not is_within(path, _SANDBOXES_OWN)
        }
        secrecy.hidden |= denied
        secrecy.visible = {path for path in (*secrecy.visible, *opened) if not self._denies(path)}
        for covers in (secrecy.scrubbed, secrecy.copies):
            for path in [*filter(self._denies, covers)]:
                del covers[path]
        ways = (steps(rule.path) for rule in self._openings)
        secrecy.links.update(step for way in ways for step, is_link in way if is_link)
        is_credential = secrecy.is_credential
        secrecy.is_credential = lambda path: self._denies(path) or is_credential(path)

    def _would_add(self, access: PathAccess, real_path: str) -> bool:
        """Whether an opening counts. It adds what a profile leaves out, but not what it denies."""
        denied = [path for path, given in self._given.items() if given == "deny" and path != "/"]
        now = self.access(real_path)
        if now == "deny" and is_within(real_path, denied):
            return False
        return access == "write" or now != "write"

    def _denies(self, real_path: str) -> bool:
        return self.access(real_path) == "deny"

    def _matches_glob(self, real_path: str) -> bool:
        return any(
            real_path != folder
            and is_within(real_path, [folder])
            and globs.covers(glob, real_path[len(folder) :].lstrip("/"))
            for folder, glob in self._globs
        )


def _precedence(rule: PathRule) -> tuple[bool, int]:
    return rule.kind in ("policy", "grant"), _WINS_A_TIE.index(rule.access)


def _is_glob_denial(rule: PathRule) -> bool:
    return rule.access == "deny" and is_glob(rule.below)


def _is_direct(rule: PathRule) -> bool:
    """Whether no link, as a repository or a command could have made, redirects a rule."""
    expected = os.path.join(disk.realpath(rule.folder), rule.below)
    return disk.realpath(rule.path) == os.path.normpath(expected)
