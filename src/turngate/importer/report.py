"""The results of one import, as they go to the clients and into the history."""

import asyncio
import logging
from collections import Counter
from collections.abc import Container, Sequence
from typing import get_args

from turngate.config.errors import ConfigError
from turngate.protocol.errors import RpcError
from turngate.protocol.imports import Failure, History, ItemType, Success, TypeResult
from turngate.protocol.wire import now_ms
from turngate.store.imports import HistoryPart, Imports
from turngate.store.records import StoreError
from turngate.text import encodable, snake_case

log = logging.getLogger(__name__)
Outcome = Success | Failure


def failure(kind: ItemType, stage: str, problem: object, **details: str | None) -> Failure:
    return Failure(kind, stage, encodable(problem) or type(problem).__name__, **details)


def item_failure(
    kind: ItemType, error: Exception, *, cwd: str | None, source: str | None
) -> Failure:
    """The failure for an item's error, with the stage and the type that Codex gives it."""
    log_if_unexpected(error)
    stage = "import_request_failed"
    error_type = "external_agent_config_import_error"
    if isinstance(error, ConfigError):
        error_type = "invalid_existing_config"
    elif kind == "PLUGINS" and isinstance(error, RpcError):
        stage = "plugin_import"
        error_type = snake_case(error.reason)
    elif kind == "MEMORY":
        stage = "memory_import"
    return failure(kind, stage, error, cwd=cwd, source=source, error_type=error_type)


def log_if_unexpected(error: Exception) -> None:
    if not isinstance(error, OSError | ValueError | RpcError):
        log.error("an import failed", exc_info=error)


def by_type(outcomes: Sequence[Outcome], kinds: Container[ItemType]) -> list[TypeResult]:
    results = {kind: TypeResult(kind, [], []) for kind in get_args(ItemType) if kind in kinds}
    for outcome in outcomes:
        if isinstance(outcome, Success):
            results[outcome.item_type].successes.append(outcome)
        else:
            results[outcome.item_type].failures.append(outcome)
    return list(results.values())


def history_of(import_id: str, provider_id: str | None, results: list[TypeResult]) -> History:
    successes = [each for result in results for each in result.successes]
    failures = [each for result in results for each in result.failures]
    return History(
        import_id=import_id,
        provider_id=provider_id,
        completed_at_ms=now_ms(),
        successes=successes,
        failures=failures,
    )


class ImportReport:
    """The outcomes of an import so far, which it keeps in the store's history."""

    def __init__(
        self, import_id: str, provider_id: str | None, *, kinds: list[ItemType], store: Imports
    ) -> None:
        self._id = import_id
        self._provider_id = provider_id
        self._store = store
        self._outcomes: list[Outcome] = []
        self._saved = 0
        self._saving = asyncio.Lock()  # chats and downloads end side by side
        self.unfinished = Counter(kinds)
        """How much work is still to end, by its type."""

    async def note(self, kind: ItemType, outcomes: list[Outcome]) -> None:
        """Add the outcomes of one piece of work, and save them."""
        self._outcomes += outcomes
        self.unfinished[kind] -= 1
        await self.save()

    def results(self) -> list[TypeResult]:
        """The results as they would stand if the import ended now."""
        return by_type([*self._outcomes, *self._interruptions()], self.unfinished)

    async def save(self, *, finished: bool = False) -> None:
        """Add the new outcomes to the history. After a failure, the next save takes them along."""
        async with self._saving:
            new = self._outcomes[self._saved :]
            part = HistoryPart(self._saved, self._history(new)) if new else None
            rest = self._history(self._interruptions())
            try:
                await self._store.save_history(rest, finished=finished, part=part)
                self._saved += len(new)
            except StoreError as error:
                log.warning("import %s is missing from the history: %s", self._id, error)

    def _interruptions(self) -> list[Failure]:
        message = "the server stopped during this import; run it again to finish it"
        return [
            failure(kind, "import_interrupted", message, error_type="interrupted")
            for kind in +self.unfinished
        ]

    def _history(self, outcomes: Sequence[Outcome]) -> History:
        return history_of(self._id, self._provider_id, by_type(outcomes, self.unfinished))
