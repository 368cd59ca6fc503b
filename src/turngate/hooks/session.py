"""A thread's session as its hooks see it: from its first turn until it is unloaded."""

import contextlib
from collections.abc import Mapping
from functools import cached_property

from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.exec.launcher import Launcher
from turngate.hooks.discovery import check_guards, has_hooks
from turngate.hooks.notify import notify
from turngate.hooks.runner import MAX_IN_BACKGROUND, Hooks
from turngate.runtime import Supervisor
from turngate.threads.active_turn import ActiveTurn
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread

_GRACE_SECONDS = 1
"""How long hooks may run on once their thread is unloaded. An `Interrupt` hook often must."""
_NOTIFY_GRACE_SECONDS = 5
"""The same for `notify`, which `turngate exec` starts just before it exits."""


class HookSession:
    """Finds each turn's hooks, and fires those of the session's start and end."""

    def __init__(
        self,
        thread: Thread,
        *,
        home: Home,
        environ: Mapping[str, str],
        loader: ConfigLoader,
        launcher: Launcher,
    ) -> None:
        self._thread = thread
        self._home = home
        self._environ = environ
        self._loader = loader
        self._launcher = launcher
        self._has_hooks = False
        self._started = False
        self._notifying: Supervisor | None = None
        self._warned_of: list[str] = []

    @cached_property
    def _background(self) -> Supervisor:
        return self._thread.tasks.child("hooks")

    def for_turn(self, turn_id: str | None, settings: Settings, config: Config) -> Hooks:
        """Make a turn's `Hooks`, which stay empty until `load` fills them."""
        return Hooks(
            thread=self._thread,
            turn_id=turn_id,
            settings=settings,
            config=config,
            environ=self._environ,
            launcher=self._launcher,
            background=self._background if turn_id else self._thread.tasks,
        )

    async def load(self, hooks: Hooks) -> None:
        """Find the hooks that are trusted now. With none defined, it does not wait."""
        if has_hooks(hooks.config):
            check_guards(hooks.config, hooks.settings.disabled_plugin_ids)
            self._has_hooks = True
            problems = await hooks.find(self._home)
            if problems and problems != self._warned_of:
                self._thread.warn("\n".join(problems))
            self._warned_of = problems

    async def start(self, hooks: Hooks, *, is_new: bool) -> None:
        """Fire `SessionStart` once in a session, or `SubagentStart` in a sub-agent's first turn."""
        if spawn := self._thread.record.spawn:
            if not self._started and not self._thread.record.usage.total.total_tokens:
                await hooks.fire("SubagentStart", spawn.role)
            self._started = True
        elif not self._started and hooks.has("SessionStart"):
            source = "startup" if is_new else "resume"
            await hooks.fire("SessionStart", source, source=source)
            self._started = True

    def notify(self, hooks: Hooks, turn: ActiveTurn) -> None:
        """Start the user's `notify` program, if there is one. Nothing waits for it."""
        # The UI asks for each thread's title in a second thread, of which the user knows nothing.
        is_the_users = self._thread.record.thread_source not in ("thread_title", "subagent")
        if hooks.config.settings.notify and is_the_users:
            self._notifying = self._notifying or self._thread.tasks.child("notify")
            if len(self._notifying.names()) < MAX_IN_BACKGROUND:
                self._notifying.spawn(turn.id, notify(hooks, turn))

    def close(self) -> None:
        if self._notifying:
            self._thread.tasks.spawn("last notify", _stop(self._notifying, _NOTIFY_GRACE_SECONDS))
            self._notifying = None
        if self._has_hooks:
            self._has_hooks = False
            if not self._thread.record.spawn:
                self._thread.tasks.spawn("SessionEnd hooks", self._end())
            self._thread.tasks.spawn("last hooks", _stop(self._background, _GRACE_SECONDS))

    async def _end(self) -> None:
        settings = self._thread.settings
        with contextlib.suppress(ConfigError):  # then nothing is known to be trusted
            config = await self._loader.of(self._thread.user).load(settings.cwd, settings.config)
            hooks = self.for_turn(None, settings, config)
            await hooks.find(self._home)
            await hooks.fire("SessionEnd", "other", reason="other")


async def _stop(tasks: Supervisor, grace_seconds: float) -> None:
    await tasks.join(grace_seconds)
    tasks.cancel()
