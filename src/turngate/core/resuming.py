"""Which turns go on after their server is gone, and on which servers."""

import contextlib
from typing import NamedTuple

import msgspec

from turngate.config.errors import ConfigError
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.host import HostOptions
from turngate.protocol.errors import RpcError
from turngate.protocol.settings import SettingsChange
from turngate.protocol.turns import EndReason
from turngate.protocol.wire import Json, now_ms
from turngate.providers.pool import Providers
from turngate.store.checkpoints import Checkpoint
from turngate.store.sealing import check_unsealed
from turngate.threads.overrides import apply_overrides
from turngate.threads.profile import Profile
from turngate.threads.progress import Progress, Setup
from turngate.threads.settings import Settings
from turngate.threads.thread import Thread
from turngate.turns.cut_turn import CutTurn

OLDEST_MS = 3_600_000
MOST_RECOVERIES = 3


class Admitted(NamedTuple):
    """A cut turn that may go on here, with the settings and the configuration for that."""

    cut: CutTurn
    settings: Settings
    config: Config


class Resuming:
    """The setting `resume_turns`, and the terms on which a turn goes on here."""

    def __init__(self, host: HostOptions, loader: ConfigLoader, providers: Providers) -> None:
        self.server = host.program
        """The kind of server. Only one of the same kind goes on with its turns."""
        self._host = host
        self._loader = loader
        self._providers = providers
        self._is_on = None if host.reads_resume_turns else host.resumes_turns
        self._backend = type(host.backend).__qualname__ if host.backend else None

    async def is_on(self) -> bool:
        """Whether `resume_turns` is on. It is read once, so it holds for the server's life."""
        if self._is_on is None:
            with contextlib.suppress(ConfigError):
                chosen = (await self._loader.load()).settings.resume_turns
                self._is_on = self._host.resumes_turns if chosen is None else chosen
        return self.successor is not None

    @property
    def successor(self) -> str | None:
        """The kind of server that goes on with this one's work, once `is_on` has been asked."""
        is_on = self._host.resumes_turns if self._is_on is None else self._is_on
        return self.server if is_on else None

    async def progress(
        self,
        thread: Thread,
        turn_id: str,
        *,
        profile: Profile,
        settings: Settings,
        output_schema: Json | None,
        client: str,
    ) -> Progress:
        """The progress of a new turn."""
        goes_on = await self.is_on() and profile.goes_on and self._backend_takes_part
        setup = Setup(profile.name, output_schema, client, self._backend, self._tools(settings))
        encode = msgspec.json.encode
        return Progress(
            Checkpoint(turn_id, self.server, encode(settings), encode(setup)),
            fate=None if goes_on and not thread.ephemeral else "crash",
            log=thread.log,
            on_rest=thread.note_activity,
        )

    async def admit(self, thread: Thread) -> Admitted | None:
        """The cut turn of a claimed thread, if it may go on here. One that may not is ended.

        A configuration that does not load raises, and ends nothing.
        """
        if not (cut := await CutTurn.of(thread)):
            return None
        if objection := await self._objection(cut):
            await cut.end(*objection)
            return None
        try:
            check_unsealed(cut.settings.config)
            unchanged = SettingsChange(thread_id="")
            loader = self._loader.of(thread.user)
            resolved = await apply_overrides(cut.settings, unchanged, loader, self._providers)
            return Admitted(cut, *resolved)
        except ConfigError:
            raise
        except RpcError as error:
            await cut.end("notAllowed", f"The turn cannot go on: {error.message}")
            return None

    async def _objection(self, cut: CutTurn) -> tuple[EndReason, str] | None:
        """Why a turn must not go on here, apart from its settings."""
        # Merely opening a thread, as in an editor on stdio, must not cost it a waiting question.
        if cut.server != self.server or not (await self.is_on() or cut.was_waiting):
            return "otherServer", "A server that cannot go on with this turn has opened its thread."
        if cut.setup.backend != self._backend or not self._backend_takes_part:
            return "otherServer", "The server no longer has the agent that began this turn."
        if missing := sorted({*cut.setup.host_tools} - {*self._tools(cut.settings)}):
            return "otherServer", f"The server no longer has the tools {', '.join(missing)}."
        if not cut.was_waiting and now_ms() - cut.state.alive_ms > OLDEST_MS:
            return "tooOld", "The turn was cut off more than an hour ago."
        if cut.has_crashed and cut.state.recoveries >= MOST_RECOVERIES:
            return "noProgress", f"The turn was recovered {MOST_RECOVERIES} times to no avail."
        return None

    @property
    def _backend_takes_part(self) -> bool:
        return not self._host.backend or getattr(self._host.backend, "resumes_turns", False)

    def _tools(self, settings: Settings) -> list[str]:
        return self._host.tools.names_for(settings.host_tools)
