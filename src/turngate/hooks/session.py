"""Finds a turn's hooks, and keeps a thread's session: from its first turn until it is unloaded."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Mapping

from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.exec.launcher import Launcher
from turngate.hooks.discovery import discover, has_hooks
from turngate.hooks.runner import Hooks
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread
from turngate.threads.turn import Turn

_GRACE_SECONDS = 1
"""For hooks that still run when their thread is unloaded, as that of an interrupt does."""


class HookSession:
    def __init__(
        self, thread: Thread, end: Callable[[Thread], Coroutine[None, None, None]]
    ) -> None:
        self.background = thread.tasks.child("hooks")
        self.started = False
        self.warned_of: list[str] = []
        self._thread, self._end = thread, end

    def close(self) -> None:
        self._thread.tasks.spawn("SessionEnd hooks", self._end(self._thread))
        self._thread.tasks.spawn("last hooks", self._stop_background())

    async def _stop_background(self) -> None:
        await self.background.join(_GRACE_SECONDS)
        self.background.cancel()


class HookSessions:
    def __init__(
        self, home: Home, environ: Mapping[str, str], loader: ConfigLoader, launcher: Launcher
    ) -> None:
        self._home, self._environ, self._loader, self._launcher = home, environ, loader, launcher

    async def hooks(self, turn: Turn, config: Config) -> Hooks:
        """Those that are trusted now. With none defined, it does not wait."""
        hooks = self._no_hooks(turn.thread, turn.id, turn.settings, config)
        if has_hooks(config):
            session = turn.thread.resources.one(
                HookSession, lambda: HookSession(turn.thread, self._end)
            )
            hooks.background = session.background
            if (problems := await self._find(hooks)) and problems != session.warned_of:
                turn.thread.warn("\n".join(problems))
            session.warned_of = problems
        return hooks

    def _no_hooks(
        self, thread: Thread, turn_id: str | None, settings: Settings, config: Config
    ) -> Hooks:
        parts = self._environ, self._launcher, thread.tasks
        return Hooks((), thread, turn_id, settings, config, *parts)

    async def _find(self, hooks: Hooks) -> list[str]:
        """Returns what the user would otherwise believe to be running."""
        disabled = hooks.settings.disabled_plugin_ids
        found = await asyncio.to_thread(discover, self._home, hooks.config, disabled)
        hooks.listed = [each for each in found.hooks if each.runs]
        changed = [
            f"The hook {listing.key} has changed. It does not run until you trust it again."
            for _, listing, _ in found.hooks
            if listing.enabled and listing.trust_status == "modified"
        ]
        return [
            *(f"{each.path}: {each.message}" for each in found.errors),
            *found.warnings,
            *changed,
        ]

    async def _end(self, thread: Thread) -> None:
        settings = thread.settings
        with contextlib.suppress(ConfigError):  # then nothing is known to be trusted
            config = await self._loader.load(settings.cwd, settings.config)
            await self._find(hooks := self._no_hooks(thread, None, settings, config))
            await hooks.fire("SessionEnd", "other", reason="other")


async def start_session(hooks: Hooks, is_new: bool) -> None:
    """Unless it has started already."""
    session = hooks.thread.resources.get(HookSession, "")
    if session and not session.started and hooks.has("SessionStart"):
        source = "startup" if is_new else "resume"
        await hooks.fire("SessionStart", source, source=source)
        session.started = True
