"""Keeps the providers' lists of models fresh, in memory and on disk."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from turngate.auth.account import fingerprint
from turngate.auth.credentials import Credentials
from turngate.config.home import Home
from turngate.config.vendors import vendor_at
from turngate.disk import replace_file
from turngate.principal import name_of
from turngate.providers import known
from turngate.providers.listing import Listing
from turngate.providers.model import HOST_ID, ProviderError
from turngate.providers.pool import Providers
from turngate.providers.state import ProviderState
from turngate.runtime import Supervisor
from turngate.runtime.workers import Periodic, WorkResult
from turngate.telemetry.telemetry import Telemetry

if TYPE_CHECKING:
    from turngate.config.loader import ConfigLoader
    from turngate.config.resolved import Config

log = logging.getLogger(__name__)
Strategy = Literal["online", "onlineUnlessCached", "offline"]
_UNFINISHED = WorkResult("ok", "unfinished")


class _Fetch(NamedTuple):
    """A request for a provider's list that is under way, which later callers share."""

    task: asyncio.Task[WorkResult]
    state: ProviderState
    started: float


class ModelCatalog:
    """Answers which models a provider has, from a cache that a worker renews."""

    refresh_seconds: float = 270
    fresh_seconds: float = 300
    wait_seconds: float = 2
    """How long after its start a fetch can hold up a client. It goes on without the client."""

    def __init__(
        self,
        home: Home,
        workers: Supervisor,
        config: "ConfigLoader",
        providers: Providers,
        credentials: Credentials,
        telemetry: Telemetry,
    ) -> None:
        self._home = home
        self._workers = workers
        self._config = config
        self._providers = providers
        self.worker: Periodic | None = None
        self._timed = telemetry.timed
        self._fetches: dict[tuple[str | None, str], _Fetch] = {}
        credentials.on_change.append(self._account_changed)

    def start(self) -> None:
        self.worker = Periodic(
            name="model catalog",
            work=self._refresh,
            seconds=self.refresh_seconds,
            owner=self._workers,
        )

    async def models(
        self, config: "Config", provider_id: str, strategy: Strategy
    ) -> list[known.KnownModel]:
        """The best list that is known. A provider's failure is logged, never raised."""
        state = self._providers.state(config, provider_id)
        await self._update(provider_id, state, strategy)
        return known.combine(state.bundled, state.listing.models if state.listing else None)

    async def _refresh(self) -> WorkResult:
        config = await self._config.load()
        provider_id = await self._providers.default_provider(config)
        state = self._providers.state(config, provider_id)
        return await self._update(provider_id, state, "online")

    async def learn(self, config: "Config", provider_id: str, model: str) -> None:
        """Find out what `Providers.facts` tells a turn. A provider's failure is never raised."""
        if provider_id == HOST_ID:
            return
        state = self._providers.state(config, provider_id)
        listing = state.listing
        is_due = listing is None or (listing.models and not self._is_fresh(listing))
        if is_due and time.monotonic() >= state.list_again_at:
            # We know enough of the vendors' own models to start without their lists.
            waits = listing is None and not vendor_at(state.auth.provider.base_url)
            await self._update(provider_id, state, "onlineUnlessCached", waits=waits)
        with contextlib.suppress(ProviderError):
            await self._providers.learn_window(config, provider_id, model)

    def _is_fresh(self, listing: Listing) -> bool:
        return 0 <= time.time() - listing.fetched_at < self.fresh_seconds

    async def _update(
        self, provider_id: str, state: ProviderState, strategy: Strategy, *, waits: bool = True
    ) -> WorkResult:
        cached = None
        if not (state.listing or state.auth.address_rules):
            with self._timed("codex.remote_models.load_cache.duration_ms"):
                cached = await asyncio.to_thread(self._read_cache, provider_id)
        try:
            identity = await state.auth.identity()
        except ProviderError as error:
            return WorkResult("off", str(error))
        if state.listing is None and cached and cached.identity == identity:
            state.listing = cached
        listing = state.listing
        if listing and listing.models is None and strategy == "online":
            return WorkResult("off", f"{provider_id} has no list of models")
        fresh = listing and self._is_fresh(listing)
        if strategy == "offline" or (fresh and strategy != "online"):
            return WorkResult("ok", "cached")
        now = asyncio.get_running_loop().time()
        key = name_of(state.auth.user), identity
        if (fetch := self._fetches.get(key)) is None or fetch.task.done():
            task = self._workers.spawn(f"models of {provider_id}", self._fetch(provider_id, state))
            self._fetches = {k: each for k, each in self._fetches.items() if not each.task.done()}
            fetch = _Fetch(task, state, now)
            self._fetches[key] = fetch
        if strategy != "online" and (not waits or time.monotonic() < state.list_again_at):
            return _UNFINISHED
        patience = None if strategy == "online" else fetch.started + self.wait_seconds - now
        done, _ = await asyncio.wait([fetch.task], timeout=patience)
        return fetch.task.result() if done and not fetch.task.cancelled() else _UNFINISHED

    async def _fetch(self, provider_id: str, state: ProviderState) -> WorkResult:
        started = time.monotonic()
        try:
            with self._timed("codex.remote_models.fetch_update.duration_ms"):
                listing = await self._providers.fetch_listing(state)
        except ProviderError as error:
            log.warning("cannot list the models of %s: %s", provider_id, error)
            # A server that refuses at once, or is loading its model, may be up at the next try.
            was_slow = time.monotonic() - started > self.wait_seconds
            if was_slow or error.kind not in ("unreachable", "overloaded"):
                state.list_again_at = time.monotonic() + self.refresh_seconds
            return WorkResult("failed", str(error))
        state.list_again_at = 0
        if listing.models is None:
            return WorkResult("off", f"{provider_id} has no list of models")
        try:
            if not state.auth.user:  # the files are the server's own
                await asyncio.to_thread(self._write_cache, provider_id, listing)
        except OSError as error:
            log.warning("cannot cache the models of %s: %s", provider_id, error)
        return WorkResult("ok", f"{provider_id} lists {len(listing.models)}")

    def _account_changed(self) -> None:
        for key, fetch in list(self._fetches.items()):
            if fetch.state.auth.uses_openai_key and not fetch.state.auth.user:
                self._fetches.pop(key).task.cancel()
        if self.worker:
            self.worker.wake()

    def _cache(self, provider_id: str) -> Path:
        return self._home.state / f"models-{fingerprint(provider_id)[:16]}.json"

    def _read_cache(self, provider_id: str) -> Listing | None:
        try:
            return msgspec.json.decode(self._cache(provider_id).read_bytes(), type=Listing)
        except (OSError, UnicodeError, msgspec.DecodeError):
            return None

    def _write_cache(self, provider_id: str, listing: Listing) -> None:
        self._home.make_state()
        replace_file(self._cache(provider_id), msgspec.json.encode(listing), 0o600)
