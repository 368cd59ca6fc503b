"""Makes the `Sandbox` for a policy, from what a server knows of itself and of its projects."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from turngate.exec.hidden.own_work import OwnWork
from turngate.exec.sandbox.policy import Sandbox
from turngate.protocol.policy import ReadOnly, SandboxPolicy, WorkspaceWrite
from turngate.user_home import expand_home, user_home

_REMEMBERED_PROJECTS = 64


class Sandboxes:
    """What all sandboxes of one launcher have in common."""

    def __init__(
        self,
        environ: Mapping[str, str],
        hidden: Sequence[Path],
        read_only: Sequence[Path],
        skill_roots: Callable[[], Iterable[str]],
    ) -> None:
        """`skill_roots` gives the folders of skills that a client has added, which are shown."""
        self.own_work = OwnWork()
        self._environ = environ
        self._hidden = _absolute(hidden)
        self._read_only = _absolute(read_only)
        self._skill_roots = skill_roots
        self._projects: dict[str, None] = {}
        """The latest workspaces, oldest first."""

    def for_policy(
        self,
        policy: SandboxPolicy,
        workspace_roots: Sequence[str],
        revealed: Iterable[str] = (),
        trusted_projects: Iterable[str] = (),
        commands: Iterable[str] = (),
        environ: Mapping[str, str] | None = None,
    ) -> Sandbox | None:
        """The sandbox for a policy, or None if that has commands run as they are.

        Of `revealed`, the entries of `sandbox_reveal`, only the paths count here. `environ` has a
        terminal's variables, whose programs and credentials are guarded as the server's are.
        """
        if not isinstance(policy, ReadOnly | WorkspaceWrite):
            return None
        self.note_projects(workspace_roots)
        paths = (expand_home(each, user_home(self._environ)) for each in revealed)
        return replace(
            self.plain(policy, workspace_roots),
            revealed=tuple(os.path.normpath(path) for path in paths if path[0] == "/"),
            other_projects=tuple(self._projects),
            trusted_projects=tuple(trusted_projects),
            commands=tuple(commands),
            environ=_joined(self._environ, environ or self._environ),
        )

    def note_projects(self, workspace_roots: Sequence[str]) -> None:
        """Name folders that a thread works in, which other threads' sandboxes then protect."""
        for root in _absolute(workspace_roots):
            self._projects.pop(root, None)
            self._projects[root] = None
        self._projects = dict.fromkeys([*self._projects][-_REMEMBERED_PROJECTS:])

    def may_read(self, real_path: Path) -> bool:
        """Whether a file is one that no sandbox hides. It blocks."""
        return self.plain(ReadOnly(), []).may_read(real_path)

    def plain(self, policy: ReadOnly | WorkspaceWrite, workspace: Sequence[str]) -> Sandbox:
        """A policy's sandbox, with nothing from the user's settings or other projects."""
        writable: list[str] = []
        scratch: list[str] = []
        if isinstance(policy, WorkspaceWrite):
            writable = [*workspace, *policy.writable_roots]
            scratch = [] if policy.exclude_slash_tmp else ["/tmp"]
            tmpdir = self._environ.get("TMPDIR", "")
            if os.path.isabs(tmpdir) and not policy.exclude_tmpdir_env_var:
                scratch.append(tmpdir)
        return Sandbox(
            network=policy.network_access,
            workspace_roots=_absolute(workspace),
            writable_roots=_absolute(writable),
            scratch=_absolute(scratch),
            read_only=self._read_only,
            private=self._hidden,
            skill_roots=tuple(self._skill_roots()),
            environ=self._environ,
            own_work=self.own_work,
        )


def _absolute(paths: Sequence[str | Path]) -> tuple[str, ...]:
    return tuple(str(Path(path).absolute()) for path in paths)


def _joined(own: Mapping[str, str], other: Mapping[str, str]) -> Mapping[str, str]:
    """Both sets of variables, with the folders of both on the PATH."""
    if other is own:
        return own
    folders = dict.fromkeys([*os.get_exec_path(other), *os.get_exec_path(own)])
    return {**own, **other, "PATH": os.pathsep.join(folders)}
