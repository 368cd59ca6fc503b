"""Permission profiles as a thread keeps them: rules for paths, hosts and sockets."""

import os
import re
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from turngate.protocol.policy import ReadOnly, SandboxMode, SandboxPolicy, WorkspaceWrite

PathAccess = Literal["read", "write", "deny"]
RuleKind = Literal["profile", "limit", "policy", "grant"]
"""A limit only takes access away, whatever lies deeper. A plain policy's writable root and a grant
only add, and lift no denial."""

SYSTEM_PATHS = (
    *("/bin", "/sbin", "/usr", "/etc", "/etc/resolv.conf", "/lib", "/lib64"),
    *("/nix/store", "/run/current-system/sw"),
)
"""What programs need, which a profile calls `:minimal`."""


GLOB_START = re.compile(r"[*?[]|\{.*,.*}")


def is_glob(path: str) -> bool:
    return bool(GLOB_START.search(path))


class PathRule(msgspec.Struct, frozen=True, omit_defaults=True):
    """The access to a path and all below it. Of the rules above a path, the deepest decides."""

    access: PathAccess
    folder: str
    """An absolute path that the user chose, which may lead through links."""
    below: str = ""
    """The rest of the path. No link in it gives access. In a denial it may be a glob."""
    kind: RuleKind = "profile"

    @property
    def path(self) -> str:
        return os.path.join(self.folder, self.below) if self.below else self.folder

    @property
    def closes(self) -> bool:
        """Whether it takes away access that a plain policy may give."""
        return self.access != "write" and self.kind != "grant" and self != PathRule("read", "/")

    def covers(self, path: str) -> bool:
        """Whether a path is this rule's or lies below it, by their names alone."""
        return f"{path}/".startswith(self.path.rstrip("/") + "/")


NO_WRITES = PathRule("read", "/", kind="limit")


class NamedProfile(msgspec.Struct, frozen=True, kw_only=True):
    """A `[permissions.NAME]` table with all that it extends, applied to one workspace."""

    extends: str | None
    rules: tuple[PathRule, ...]
    policy: ReadOnly | WorkspaceWrite
    """The nearest plain policy, which clients see. It decides the network and temporary folders."""
    allowed_hosts: tuple[str, ...] = ()
    denied_hosts: tuple[str, ...] = ()
    unix_sockets: tuple[str, ...] = ()

    @property
    def has_domains(self) -> bool:
        return bool(self.allowed_hosts or self.denied_hosts)

    @property
    def restricts(self) -> bool:
        """Whether it closes a path or a host that a plain policy may leave open."""
        return self.has_domains or any(rule.closes for rule in self.rules)

    @property
    def mode(self) -> SandboxMode:
        return "read-only" if isinstance(self.policy, ReadOnly) else "workspace-write"

    def under(self, policy: SandboxPolicy, workspace: Sequence[str]) -> "NamedProfile | None":
        """What still holds when a plain policy says what is writable, if anything."""
        if not self.restricts:
            return None
        paths = [*workspace, *policy.writable_roots] if isinstance(policy, WorkspaceWrite) else []
        roots = [PathRule("write", os.path.abspath(path), kind="policy") for path in paths]
        rules = (
            replace(rule, access="read")
            if rule.access == "write" and not any(root.covers(rule.path) for root in roots)
            else rule
            for rule in self.rules
        )
        return NamedProfile(
            extends=None,
            rules=(*rules, *roots),
            policy=policy if isinstance(policy, ReadOnly | WorkspaceWrite) else ReadOnly(),
            allowed_hosts=() if policy == ReadOnly() else self.allowed_hosts,
            denied_hosts=self.denied_hosts,
        )

    def narrowed_by(self, other: "NamedProfile", workspace: Sequence[str]) -> "NamedProfile":
        """This profile, less what the other denies or keeps read-only. It opens nothing."""
        written = [rule.path for rule in other.rules if rule.access == "write"]
        # No deeper rule lifts a limit, so none is made above what the other needs open.
        spared = {"read": written, "deny": workspace}
        limits = (
            replace(rule, kind="limit")
            for rule in other.rules
            if rule.access != "write" and not any(map(rule.covers, spared[rule.access]))
        )
        denied_hosts = *self.denied_hosts, *other.denied_hosts
        return replace(self, rules=(*self.rules, *limits), denied_hosts=denied_hosts)
