"""What the agent and its tools work with during one turn."""

import asyncio
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeVar

import msgspec

from turngate.config.commands import configured_commands
from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.exec.files import real_path
from turngate.exec.git import Git
from turngate.exec.launcher import Launcher
from turngate.exec.sandbox.policy import Sandbox
from turngate.filesystem import Filesystem
from turngate.hooks.runner import Hooks
from turngate.hooks.session import HookSession
from turngate.network.thread_network import ThreadNetwork
from turngate.protocol.errors import RpcError
from turngate.protocol.permissions import NO_WRITES
from turngate.protocol.policy import ReadOnly, SandboxPolicy, WorkspaceWrite
from turngate.runtime import Scheduler
from turngate.text import encodable
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.folders import gone_folders, gone_notice
from turngate.threads.thread import Thread
from turngate.tools.diff_updates import DiffUpdates
from turngate.tools.environments.choice import Place
from turngate.tools.environments.environment import Environment
from turngate.tools.grants import GRANTS, Grant
from turngate.tools.patch import FileDiff, PatchRecovery, TurnDiff
from turngate.tools.terminals import Terminals
from turngate.turns.approvals import Approvals
from turngate.turns.errors import ToolError
from turngate.turns.telemetry import TurnTelemetry
from turngate.turns.turn import Turn
from turngate.user_home import expand_home, user_home

T = TypeVar("T")


class StateNote(NamedTuple):
    """Something that holds for now, in words for the model, and who is to say them."""

    text: str
    role: Literal["developer", "user"] = "developer"


class Assignment(NamedTuple):
    """A task for a new sub-agent. What is left empty comes from its role, or else its parent."""

    message: str
    role: str = ""
    model: str = ""
    model_provider: str = ""
    effort: str = ""
    fork_context: bool = False
    """Whether it starts from its parent's conversation."""
    worktree: bool = False


class Spawner(Protocol):
    """Starts sub-agents. A call id that its turn has used before gives the same one again."""

    async def spawn(self, context: "TurnContext", call_id: str, task: Assignment) -> Thread:
        """Start a sub-agent, and leave it to work."""

    async def delegate(self, context: "TurnContext", call_id: str, task: Assignment) -> str:
        """Start a sub-agent and return its answer. Raises `ToolError` if it gives none."""


class TurnContext(msgspec.Struct, kw_only=True, dict=True):
    """The `Turn` that every backend gets, and the parts of the server that only ours may use."""

    turn: Turn
    thread: Thread
    active: ActiveTurn
    config: Config
    home: Home
    environ: Mapping[str, str]
    launcher: Launcher
    place: Place
    scheduler: Scheduler
    patch_recovery: PatchRecovery
    terminals: Terminals
    network: ThreadNetwork
    hook_session: HookSession
    hooks: Hooks
    approvals: Approvals
    grants: list[Grant]
    """All that hold in this turn. The environment reads the same list."""
    session_grants: list[Grant]
    diff_updates: DiffUpdates
    telemetry: TurnTelemetry
    spawner: Callable[[], Spawner]
    base_instructions: str | None = None
    """The client's or the user's instructions, which take the place of ours."""
    state: dict[str, StateNote] = {}
    """What holds for now, by a topic that the model reads. Each request tells it what changed."""

    @property
    def has_path_rules(self) -> bool:
        """Whether the sandbox, if there is one, has `rules`. It is quicker than making that."""
        from_grants = any(grant.rules for grant in self.grants)
        settings = self.turn.settings
        from_origin = settings.origin and settings.origin.denials
        required = self.config.sandbox.required_rules
        return bool(settings.profile or required or from_grants or from_origin)

    def add_grant(self, grant: Grant, *, for_session: bool) -> None:
        """Widen the sandbox of the commands and edits that follow."""
        self.grants.append(grant)
        if for_session:
            self.session_grants.append(grant)
        self.active.progress.keep(GRANTS, self.grants)
        for name in ("policy", "sandbox", "reading_sandbox"):
            self.__dict__.pop(name, None)

    @cached_property
    def policy(self) -> SandboxPolicy:
        """The thread's policy with a granted network, and read-only if the turn must be."""
        policy = self.turn.settings.sandbox_policy
        has_network = any(grant.network for grant in self.grants)
        if has_network and isinstance(policy, ReadOnly | WorkspaceWrite):
            policy = msgspec.structs.replace(policy, network_access=True)
        if not self.read_only:
            return policy
        return ReadOnly(
            policy.network_access if isinstance(policy, ReadOnly | WorkspaceWrite) else True
        )

    @cached_property
    def sandbox(self) -> Sandbox | None:
        sandbox = self.launcher.sandbox(
            self.policy,
            self.turn.settings.workspace_roots,
            revealed=self.config.settings.sandbox_reveal,
            trusted_projects=self.config.trusted_projects,
            commands=configured_commands(self.config),
            environ=self.environ,
        )
        sandbox = sandbox and replace(sandbox, is_on_disk=self.place.is_on_disk)
        profile = self.turn.settings.profile
        if profile and not sandbox:
            name = self.turn.settings.profile_name
            self.thread.warn_once(f"With no sandbox, nothing that `{name}` denies is kept back.")
        rules = [*self.config.sandbox.required_rules]
        rules += (rule for grant in self.grants for rule in grant.rules)
        if sandbox and (origin := self.turn.settings.origin):
            sandbox = replace(sandbox, workspace_roots=(*sandbox.workspace_roots, *origin.roots))
            rules += origin.denials
        if self.read_only and self.has_path_rules:
            rules.append(NO_WRITES)
        if sandbox and self.has_path_rules and not sandbox.is_on_disk:
            problem = f"the environment `{self.place.name}` cannot enforce path rules"
            raise RpcError(f"{problem}; choose a built-in profile", "settingUnsupported")
        return sandbox and sandbox.under(profile, *rules)

    @cached_property
    def reading_sandbox(self) -> Sandbox:
        """What decides if the server may follow a link for the model, even with no `sandbox`."""
        revealed = self.config.settings.sandbox_reveal
        roots = self.turn.settings.workspace_roots
        own = self.sandbox if self.place.is_on_disk else None
        sandbox = own or self.launcher.sandbox(ReadOnly(), roots, revealed=revealed)
        assert sandbox
        return sandbox

    @cached_property
    def diff(self) -> TurnDiff:
        diff = TurnDiff(self.config.project_root or Path(self.turn.settings.cwd))
        progress = self.active.progress
        diff.restore(
            filter(None, (progress.kept(name, FileDiff) for name in progress.kept_names("diff ")))
        )
        return diff

    async def keep_diff(self, paths: Iterable[Path]) -> None:
        """Store these files' part of the diff, for a process that goes on with the turn."""
        if self.active.progress.goes_on:
            for part in map(self.diff.part, paths):
                self.active.progress.keep(f"diff {hashlib.sha256(part.path).hexdigest()}", part)
                await asyncio.sleep(0)  # all parts together can hold 64 MiB

    @property
    def environment(self) -> Environment:
        """The only way to the workspace's files and to its commands."""
        return self.place.environment

    @property
    def filesystem(self) -> Filesystem:
        """Where all blocking work on the workspace runs: for a team's user, their enclosure."""
        return self.place.filesystem

    @property
    def git(self) -> Git:
        """The server's own way to run git, outside the sandbox."""
        return Git(self.launcher, self.environ)

    @property
    def read_only(self) -> bool:
        """Whether this turn must change no file, as in a review, in plan mode or by its role."""
        settings = self.turn.settings
        return self.active.profile.read_only or settings.mode == "plan" or settings.only_reads

    @property
    def may_spawn(self) -> bool:
        """Whether this turn may have sub-agents."""
        spawn = self.thread.record.spawn
        has_depth = (spawn.depth if spawn else 0) < self.config.settings.agents.max_depth
        return has_depth and self.config.allows_subagents and self.active.profile.has_outside_tools

    @property
    def may_have_worktrees(self) -> bool:
        """Whether its sub-agents can each have a copy of the repository."""
        return self.config.in_repository and self.place.is_local

    def path(self, given: str) -> Path:
        """The absolute path that the model means by this one."""
        if "\0" in given:
            raise ToolError("A path cannot hold a NUL character.")
        given = expand_home(given, user_home(self.environ))
        return Path(os.path.abspath(os.path.join(self.turn.settings.cwd, given)))

    async def check_disk(self, check: Callable[[], T]) -> T:
        """Run a brief check of files in a thread, once the loop has written what clients are owed.

        Side by side, the two would hand the interpreter's lock back and forth at each system call.
        """
        await asyncio.sleep(0)
        return await self.filesystem.run(check)

    async def check_folders(self, then: Callable[[list[Path]], T]) -> T:
        """Find the workspace's missing folders, warn the user of them, and pass them to `then`.

        That runs in the same trip to a thread, so it may block.
        """
        gone: list[Path] = []

        def check() -> T:
            gone.extend(gone_folders(self.turn.settings, self.environment))
            return then(gone)

        try:
            return await self.check_disk(check)
        finally:
            if gone:
                self.thread.warn(gone_notice(gone))

    def check_may_write(self, tool: str) -> None:
        """Raise `ToolError` if this turn must not call a tool that may change something."""
        if self.turn.settings.only_reads:
            raise ToolError(f"{tool} may change something, and you may only read.")
        if self.read_only:
            raise ToolError(
                f"{tool} may change something, so it cannot run while you plan or review."
            )

    def must_ask_to_read(self, real: Path) -> bool:
        """Whether the approval policy wants a read of this file asked about. It blocks."""
        roots = (real_path(self.environment, each) for each in self.turn.settings.workspace_roots)
        return self.approvals.asks_inside_sandbox and not any(map(real.is_relative_to, roots))


def check_in_place(path: Path, gone: list[Path]) -> None:
    """Raise `ToolError` if a path lies in one of the `gone_folders`. It blocks, if there is one."""
    for folder in gone:
        if Path(os.path.realpath(path)).is_relative_to(folder):
            raise ToolError(
                f"The folder {encodable(folder)} is gone: it was renamed or removed."
                " Do not make it again. Tell the user."
            )
