"""The built-in backend. It reads the configuration afresh for each turn."""

import asyncio
from collections.abc import Mapping
from functools import partial

from turngate.agent.auto_review import judge
from turngate.agent.compaction import compact
from turngate.agent.conversation import Conversation
from turngate.agent.model import TurnModel, turn_failure
from turngate.agent.preamble import preamble
from turngate.agent.screening import screen_leftovers
from turngate.config.home import Home
from turngate.config.loader import ConfigLoader
from turngate.exec.launcher import Launcher
from turngate.hooks.session import HookSessions
from turngate.providers.model import ProviderError
from turngate.providers.pool import Providers
from turngate.skills.catalog import Skills
from turngate.threads.turn import Turn
from turngate.tools.context import TurnContext
from turngate.tools.terminals import Terminals
from turngate.tools.toolbox import Toolbox, ToolSource


class Agent:
    def __init__(
        self,
        home: Home,
        environ: Mapping[str, str],
        loader: ConfigLoader,
        providers: Providers,
        launcher: Launcher,
        skills: Skills,
    ) -> None:
        self.tool_sources: list[ToolSource] = []
        self._home, self._environ, self._loader = home, environ, loader
        self._providers, self._launcher, self._skills = providers, launcher, skills
        self._sessions = HookSessions(home, environ, loader, launcher)

    async def run_turn(self, turn: Turn) -> None:
        await self.converse(turn, since=0)

    async def converse(self, turn: Turn, since: int) -> None:
        """Work with a model that reads the history from index `since` on."""
        first, conversation = turn.take_input(), None
        try:
            conversation = await self._conversation(turn)
            await conversation.run(first, since)
        except ProviderError as error:
            raise turn_failure(error) from None
        except asyncio.CancelledError:
            if conversation:
                conversation.hooks.fire_aside("Interrupt", {})
            await turn.thread.resources.one(Terminals, Terminals).stop_turn(turn.id)
            raise

    async def compact(self, turn: Turn) -> None:
        config = await self._loader.load(turn.settings.cwd, turn.settings.config)
        hooks = await self._sessions.hooks(turn, config)
        await screen_leftovers(turn, hooks, [])
        model = TurnModel(turn, config, self._providers, hooks)
        try:
            await compact(turn, model, config.settings.compact_prompt, [])
        except ProviderError as error:
            raise turn_failure(error) from None

    async def _conversation(self, turn: Turn) -> Conversation:
        settings = turn.settings
        config = await self._loader.load(settings.cwd, settings.config)
        settings.check_against(config)
        hooks = await self._sessions.hooks(turn, config)
        model = TurnModel(turn, config, self._providers, hooks)
        sandbox = self._launcher.sandbox(settings.sandbox_policy, settings.workspace_roots)
        review = partial(judge, turn, model)
        context = TurnContext(
            turn, config, self._home, self._environ, self._launcher, sandbox, review, hooks
        )
        skills = await self._skills.load(settings.cwd, config, False, settings.disabled_plugin_ids)
        opening = await preamble(context, skills.catalog_text() if settings.has_workspace else None)
        return Conversation(context, model, Toolbox(context, self.tool_sources), skills, opening)
