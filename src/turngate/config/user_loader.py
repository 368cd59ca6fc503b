"""The configuration of one of a team's users: the admin's, under their own layer in the store."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from turngate.config.document import TomlDocument
from turngate.config.home import Home
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.config.saved_rules import SavedRules, SavedRulesSection
from turngate.config.stack import LayerStack
from turngate.config.user_layer import UserLayer
from turngate.config.user_values import UserValues
from turngate.filesystem import in_pool
from turngate.network.proxy_client import HostRefusedError
from turngate.network.rules import NetworkRules
from turngate.principal import Principal
from turngate.protocol.config import ConfigEdit, ConfigWriteResult

_NAME = "configuration"
_WITH_ADDRESSES = {"model_providers", "mcp_servers"}


class UserConfigLoader(ConfigLoader):
    """One user's loader. It has its own cache, and takes one of the server's readers at a time."""

    cached_configs = 16

    def __init__(
        self,
        servers: ConfigLoader,
        user: Principal,
        *,
        values: UserValues,
        private_home: Home,
        admins_hosts: Callable[[], Awaitable[NetworkRules]],
    ) -> None:
        super().__init__(servers.home, servers.overrides)
        self._environ = servers._environ
        self._readers = servers._readers
        self._servers = servers
        self.start_folder = private_home.start_folder
        self._user = user
        self._private_home = private_home
        self._values = values
        self._admins_hosts = admins_hosts
        self._text: str | None = None
        self._reading = asyncio.Lock()

    def of(self, user: Principal | None) -> ConfigLoader:
        return self._servers.of(user)

    async def load(
        self, cwd: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> Config:
        async with self._reading:
            if (text := await self._values.get(_NAME)) != self._text:
                self._text = text
                self._cache = {}
            config = await super().load(cwd, overrides)
        config.rule_keeper = self
        if any(each.is_users and each.table.keys() & _WITH_ADDRESSES for each in config.layers):
            try:
                config.address_rules = await self._admins_hosts()
            except HostRefusedError:  # and it may have held a denial
                config.address_rules = NetworkRules(denied=("*",))
        return config

    async def saved_rules(self) -> SavedRules:
        return (await self.load()).section(SavedRulesSection).saved_rules

    async def write(
        self,
        edits: Sequence[ConfigEdit],
        file_path: str | None = None,
        expected_version: str | None = None,
    ) -> ConfigWriteResult:
        def work(old: str | None) -> tuple[str, ConfigWriteResult]:
            from turngate.config.writer import edit_user_layer  # tomlkit is heavy

            return edit_user_layer(
                self.home,
                self.overrides,
                edits,
                layer=self._layer(old),
                file_path=file_path,
                expected_version=expected_version,
            )

        while True:  # until no other node has written meanwhile
            old = await self._values.get(_NAME)
            async with self._reading:
                new, result = await in_pool(self._readers, work, old)
            if await self._values.replace(_NAME, old, new):
                return result

    def _stack(self) -> LayerStack:
        return LayerStack(self.home, user_layer=self._layer(self._text))

    def _layer(self, text: str | None) -> UserLayer:
        # Clients know the layer by this name, but no such file is read. Those beside it are.
        document = TomlDocument(self._private_home.config, (text or "").encode())
        return UserLayer(self._user, document, self._private_home)
