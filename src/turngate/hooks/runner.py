"""Runs the trusted hooks of a turn, side by side, and tells the clients of each run."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.exec.environment import command_environment, user_shell
from turngate.exec.launcher import Command, Launcher
from turngate.exec.outside.detach import detached_hook
from turngate.hooks.discovery import ListedHook, discover
from turngate.hooks.verdict import HookVerdict, failure, read_verdict
from turngate.protocol.hooks import HookCompleted, HookOutputEntry, HookRun, HookStarted
from turngate.protocol.wire import Json, new_id, now_ms
from turngate.providers.history import Message, Text
from turngate.runtime import Supervisor
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread

MAX_SIDE_BY_SIDE = 8
MAX_IN_BACKGROUND = 16


class Hooks(msgspec.Struct, kw_only=True):
    """The hooks of one turn, or of a session's end, ready to be fired."""

    thread: Thread
    turn_id: str | None
    settings: Settings
    config: Config
    environ: Mapping[str, str]
    launcher: Launcher
    background: Supervisor
    listed: Sequence[ListedHook] = ()
    """Those that run, once `find` has found them."""
    stopped: bool = False
    """Whether a hook has asked to end the turn."""

    async def find(self, home: Home) -> list[str]:
        """Fill in the hooks that run, and return warnings about those that do not."""
        disabled = self.settings.disabled_plugin_ids
        found = await self.launcher.filesystem.run(discover, home, self.config, disabled)
        self.listed = [each for each in found.hooks if each.runs]
        errors = [f"{each.path}: {each.message}" for each in found.errors]
        changed = [
            f"The hook {listing.key} has changed. It does not run until you trust it again."
            for _, listing, _ in found.hooks
            if listing.enabled and listing.trust_status == "modified"
        ]
        return [*errors, *found.warnings, *changed]

    def forget_stop(self) -> None:
        """Let the turn go on although a hook has asked to end it."""
        self.stopped = False

    def has(self, event: str) -> bool:
        return any(each.hook.event.name == event for each in self.listed)

    def environment(self) -> dict[str, str]:
        """The variables that a hook starts from, with no key of a provider or an MCP server."""
        policy = self.config.settings.shell_environment_policy
        return command_environment(self.environ, policy, self.config.secret_variables)

    async def fire(self, event: str, subject: str = "", **fields: object) -> HookVerdict:
        """Run the hooks whose matcher fits `subject`."""
        return await self.fire_if(event, lambda each: each.hook.matches([subject]), fields)

    def fire_aside(self, event: str, fields: Json) -> None:
        """Start hooks that nothing waits for. They may outlast the turn, but not the thread."""
        for each in self.listed:
            if each.hook.event.name == event:
                self._leave_running(each, self._stdin(event, fields))

    async def fire_if(
        self, event: str, fits: Callable[[ListedHook], bool], fields: Json
    ) -> HookVerdict:
        """Run the hooks that fit, add their context to the history, and join their verdicts."""
        chosen = [each for each in self.listed if each.hook.event.name == event and fits(each)]
        if not chosen:
            return HookVerdict()
        stdin = self._stdin(event, fields)
        room = asyncio.Semaphore(MAX_SIDE_BY_SIDE)

        async def run_when_room(listed: ListedHook) -> HookVerdict:
            async with room:
                return await self._run(listed, stdin)

        tasks = self.thread.tasks.child(event)
        running = []
        for each in chosen:
            if each.listing.is_async:
                self._leave_running(each, stdin)
            else:
                running.append(tasks.spawn(each.listing.key, run_when_room(each)))
        try:
            await tasks.join()
        finally:
            await tasks.stop()
        verdict = _combined([each.result() for each in running])
        self.stopped |= verdict.status == "stopped"
        if not (event == "UserPromptSubmit" and verdict.objection):  # it may quote the prompt
            self._remember(verdict)
        return verdict

    def _leave_running(self, listed: ListedHook, stdin: bytes) -> None:
        async def run() -> None:
            self._remember(await self._run(listed, stdin))

        if len(self.background.names()) < MAX_IN_BACKGROUND:
            self.background.spawn(listed.listing.key, run())
        else:
            self.thread.warn(f"A hook was skipped: {MAX_IN_BACKGROUND} others are still running.")

    def _remember(self, verdict: HookVerdict) -> None:
        if texts := verdict.texts("context"):
            self.thread.history.add(Message("developer", [*map(Text, texts)], topic="hook"))

    def _stdin(self, event: str, fields: Json) -> bytes:
        settings = self.settings
        mode = "bypassPermissions" if settings.approval_policy == "never" else "default"
        common = {
            "session_id": self.thread.record.root_id,
            "thread_id": self.thread.id,
            "turn_id": self.turn_id,
            "transcript_path": None,
            "cwd": settings.cwd,
            "hook_event_name": event,
            "model": settings.model,
            "permission_mode": "plan" if settings.mode == "plan" else mode,
        }
        if spawn := self.thread.record.spawn:
            common |= {"agent_id": spawn.thread_id, "agent_type": spawn.role}
        return msgspec.json.encode(common | fields) + b"\n"

    async def _run(self, listed: ListedHook, stdin: bytes) -> HookVerdict:
        listing = listed.listing
        started = now_ms()
        run = HookRun(
            id=new_id(),
            event_name=listing.event_name,
            execution_mode="async" if listing.is_async else "sync",
            scope="thread" if listing.event_name.startswith("session") else "turn",
            source_path=listing.source_path,
            source=listing.source,
            display_order=listing.display_order,
            status_message=listing.status_message,
            started_at=started // 1000,
        )
        self.thread.notify(HookStarted(self.thread.id, self.turn_id, run))
        verdict = HookVerdict([HookOutputEntry("stop", "It was interrupted.")])
        try:
            verdict = await self._execute(listed, stdin)
        finally:
            run = replace(run, status=verdict.status, entries=verdict.entries)
            run.completed_at = now_ms() // 1000
            run.duration_ms = now_ms() - started
            self.thread.notify(HookCompleted(self.thread.id, self.turn_id, run))
        return verdict

    async def _execute(self, listed: ListedHook, stdin: bytes) -> HookVerdict:
        hook = listed.hook
        config = self.config
        cwd = self.settings.cwd
        env = self.environment()
        env |= {"CLAUDE_PROJECT_DIR": str(config.project_root or cwd), **listed.variables}
        if data := listed.variables.get("PLUGIN_DATA"):
            with contextlib.suppress(OSError):  # a hook that needs it says so itself
                await self.launcher.filesystem.run(os.makedirs, data, exist_ok=True)
        command = Command([user_shell(self.environ), "-c", listed.listing.command], cwd, env)
        if hook.origin.source != "project":
            command = detached_hook(command)
        try:
            return read_verdict(hook, await self.launcher.run(command, hook.seconds, stdin=stdin))
        except TimeoutError:
            return failure(hook, f"it did not end within {hook.seconds} s")
        except OSError as error:
            return failure(hook, f"it could not start: {error}")


def _combined(verdicts: Sequence[HookVerdict]) -> HookVerdict:
    updates = [each.updated_input for each in verdicts if each.updated_input is not None]
    entries = [entry for each in verdicts for entry in each.entries]
    allows = any(each.allows for each in verdicts)
    return HookVerdict(entries, allows, updates[-1] if updates else None)
