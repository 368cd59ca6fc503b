"""Configuration as it is on disk now. Every load checks the files, off the loop."""

import asyncio
import contextlib
import threading
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, cast

import msgspec

from turngate.config.errors import ConfigError
from turngate.config.home import Home
from turngate.config.resolved import Config
from turngate.config.stack import LayerStack
from turngate.filesystem import in_pool
from turngate.principal import Principal
from turngate.protocol.config import ConfigEdit, ConfigWriteResult
from turngate.protocol.errors import invalid_params

_Key = tuple[str | None, bytes]
_Outcome = Config | ConfigError


class _Load(NamedTuple):
    """A load on a reader thread, which all who ask for the same configuration wait for."""

    job: Future[_Outcome]
    ended: asyncio.Event


class ConfigLoader:
    """Reads and writes the configuration off the loop, and caches what has not changed."""

    cached_configs = 64

    def __init__(
        self,
        home: Home,
        overrides: Mapping[str, Any],
        new_for_user: "Callable[[Principal], ConfigLoader] | None" = None,
    ) -> None:
        self.home = home
        self.start_folder = home.start_folder
        self.overrides = overrides
        self._new_for_user = new_for_user
        self._of_users: dict[str, ConfigLoader] = {}
        self._environ = ChainMap({}, cast(dict[str, str], home.environ))
        self._readers = ThreadPoolExecutor(8, "turngate-config")
        self._writer = ThreadPoolExecutor(1, "turngate-config-write")
        self._loads: dict[_Key, _Load] = {}
        self._cache: dict[_Key, tuple[LayerStack, Config]] = {}
        self._cache_lock = threading.Lock()

    @property
    def environ(self) -> Mapping[str, str]:
        """The server's variables under those of `.env`, as of the last load. Not for commands."""
        return self._environ

    def of(self, user: Principal | None) -> "ConfigLoader":
        """The loader for a user. A folder or overrides that they chose may go to no other."""
        if user is None:
            return self
        if user.name not in self._of_users:
            assert self._new_for_user
            self._of_users[user.name] = self._new_for_user(user)
        return self._of_users[user.name]

    async def load(
        self, cwd: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> Config:
        """The configuration in `cwd`, with a thread's `overrides` above the server's own."""
        if cwd and "\0" in cwd:
            raise invalid_params("cwd must not contain NUL")
        key = (cwd, msgspec.json.encode(overrides or {}))
        load = self._loads.get(key)
        # A flood shares one job, but only until it starts: after that it could miss an edit.
        if load and (load.job.running() or load.job.done()):
            await load.ended.wait()  # so a folder on a mount that hangs holds only one reader
            load = self._loads.get(key)
        if not load:
            load = self._start(key, overrides or {})
            self._loads[key] = load
        await load.ended.wait()
        outcome = load.job.result()
        if isinstance(outcome, ConfigError):
            raise ConfigError(outcome.place, outcome.problem)
        self._environ.maps[0] = outcome.file_variables
        return outcome

    async def write(
        self,
        edits: Sequence[ConfigEdit],
        file_path: str | None = None,
        expected_version: str | None = None,
    ) -> ConfigWriteResult:
        """Apply all the edits or none. Call it while holding the `config` scope."""

        def work() -> ConfigWriteResult:
            from turngate.config.writer import write_edits  # tomlkit is heavy

            return write_edits(
                self.home,
                self.overrides,
                edits,
                file_path=file_path,
                expected_version=expected_version,
            )

        return await in_pool(self._writer, work)

    def close(self) -> None:
        for pool in (self._readers, self._writer):
            pool.shutdown(wait=False, cancel_futures=True)

    def _start(self, key: _Key, overrides: Mapping[str, Any]) -> _Load:
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()
        load = _Load(self._readers.submit(self._load, key, overrides), ended)

        def end() -> None:
            self._loads.pop(key, None)
            ended.set()  # not through `load`: a cycle would keep it until a garbage collection

        def tell_the_loop(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # it has closed
                loop.call_soon_threadsafe(end)

        load.job.add_done_callback(tell_the_loop)
        return load

    def _stack(self) -> LayerStack:
        return LayerStack(self.home)

    def _load(self, key: _Key, overrides: Mapping[str, Any]) -> _Outcome:
        cache = self._cache  # a user's is replaced when their layer changes
        try:
            if (cached := cache.get(key)) and cached[0].is_current():
                return cached[1]
            stack = self._stack()
            config = stack.resolve(key[0], self.overrides, overrides)
        except ConfigError as error:
            return error  # not raised: every waiter may be gone
        except OSError as error:  # a user's enclosure has closed, or could not be made
            return ConfigError(key[0] or "the configuration", error.strerror or error)
        with self._cache_lock:
            cache[key] = stack, config
            if len(cache) > self.cached_configs:
                del cache[next(iter(cache))]
        return config
