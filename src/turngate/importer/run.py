"""One import: the quick items before the reply, then chats and downloads side by side."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

from turngate.config.home import Home
from turngate.config.keys import join_key
from turngate.config.loader import ConfigLoader
from turngate.config.tables import leaves
from turngate.core.threads import Threads, thread_scope
from turngate.exec.git import Git
from turngate.filesystem import in_pool
from turngate.importer import sessions
from turngate.importer.chats import chat_path, folder_and_title
from turngate.importer.detection import chosen_plan
from turngate.importer.paths import ImportPaths
from turngate.importer.plan import ImportStep, Market, SkippedEntry, create_files
from turngate.importer.private import keep_from_git
from turngate.importer.report import (
    ImportReport,
    Outcome,
    by_type,
    failure,
    item_failure,
    log_if_unexpected,
)
from turngate.importer.settings import add_to_repository
from turngate.principal import Principal
from turngate.protocol import imports as wire
from turngate.protocol.config import ConfigEdit
from turngate.protocol.errors import RpcError
from turngate.protocol.wire import Notification
from turngate.providers.pool import Providers
from turngate.runtime import Scheduler, Supervisor, exclusive
from turngate.store.imports import Imports
from turngate.telemetry.telemetry import Telemetry
from turngate.threads.thread import Thread

T = TypeVar("T")
log = logging.getLogger(__name__)
_RECONFIGURING = {"CONFIG", "SKILLS", "MCP_SERVER_CONFIG", "HOOKS", "COMMANDS", "PLUGINS"}


class ImportServices(NamedTuple):
    """The parts of the server that an import uses."""

    home: Home
    scheduler: Scheduler
    notify: Callable[[Notification], None]
    tasks: Supervisor
    pool: Executor
    config: ConfigLoader
    providers: Providers
    threads: Threads
    store: Imports
    telemetry: Telemetry
    git: Git
    install: Callable[[str, Market], Awaitable[None]]
    reload_threads: Callable[[], Awaitable[None]]
    user: Principal | None


class Import:
    """The work of one import request, which goes on after its reply."""

    def __init__(self, services: ImportServices, import_id: str, params: wire.ImportParams) -> None:
        self._services = services
        self._id = import_id
        self._params = params
        self._tasks = services.tasks.child(f"import {import_id}")
        self._kinds = [item.item_type for item in params.migration_items]
        self._report = ImportReport(
            import_id, params.provider_id, kinds=self._kinds, store=services.store
        )
        self._early: list[wire.TypeResult] = []
        self._downloads: list[tuple[ImportPaths, ImportStep]] = []
        self._chats: list[str] = []

    async def do_quick_items(self) -> None:
        """Import all but chats and downloads. The caller holds the `config` queue."""
        report = self._report
        await report.save()
        for item in self._params.migration_items:
            if item.item_type == "SESSIONS":
                paths = [each.path for each in item.details.sessions] if item.details else []
                self._chats += paths
                report.unfinished["SESSIONS"] += len(paths) - 1
                continue
            outcomes = await self._quick_item(item)
            self._early += by_type(outcomes, [item.item_type])
            await report.note(item.item_type, outcomes)
        if _RECONFIGURING.intersection(self._kinds):
            try:
                await self._services.reload_threads()
            except RpcError as error:
                log.warning("loaded threads keep their configuration: %s", error)

    def go_on(self) -> None:
        """Report the quick items and start the slow ones. It is called right behind the reply."""
        for result in self._early:
            self._services.notify(wire.ImportProgress(self._id, [result]))
        branches = self._tasks.child("branches")
        if self._chats:  # one batch at a time, so that two of them never meet on a file
            scheduler = self._services.scheduler
            user = self._services.user
            scope = exclusive("imported chats", *([user.name] if user else []))
            branches.spawn(
                "waiting", scheduler.run("chats", scope, self._import_chats, owner=branches)
            )
        branches.spawn("plugins", self._download_plugins())
        self._tasks.spawn("end", self._end(branches))

    async def _quick_item(self, item: wire.MigrationItem) -> list[Outcome]:
        kind = item.item_type
        source = self._params.migration_source
        try:
            paths = await in_pool(
                self._services.pool, ImportPaths, self._services.home, source, cwd=item.cwd
            )
            plan = await in_pool(self._services.pool, chosen_plan, paths, item)
        except Exception as error:
            return [item_failure(kind, error, cwd=item.cwd or None, source=None)]
        outcomes = [_left_out(kind, paths, each) for each in plan.omissions]
        for step in plan.steps:
            if isinstance(step.work, Market) and step.work.is_remote:
                self._downloads.append((paths, step))
                self._report.unfinished[kind] += 1
            else:
                outcomes += await self._carry_out(kind, paths, step)
        return outcomes

    async def _carry_out(
        self, kind: wire.ItemType, paths: ImportPaths, step: ImportStep
    ) -> list[Outcome]:
        try:
            if why := await keep_from_git(paths, step, self._services.git):
                omission = SkippedEntry(step.names[0], f"{step.names[0]}: {why}")
                return [_left_out(kind, paths, omission)]
            if isinstance(step.work, Market):
                await self._services.install(step.names[0], step.work)
            elif isinstance(step.work, list):
                await in_pool(self._services.pool, create_files, paths, step.work)
            elif paths.cwd:
                await in_pool(self._services.pool, add_to_repository, paths, step.work)
            else:
                edits = [ConfigEdit(join_key(*at), new, "upsert") for at, new in leaves(step.work)]
                await self._services.config.write(edits)
        except Exception as error:
            return [item_failure(kind, error, cwd=paths.cwd, source=step.names[0])]
        done = [
            wire.Success(kind, cwd=paths.cwd, source=name, target=str(step.target or name))
            for name in step.names
        ]
        done[0].left_out += step.left_out
        return [*done]

    async def _download_plugins(self) -> None:
        for paths, step in self._downloads:
            await self._announce("PLUGINS", await self._carry_out("PLUGINS", paths, step))

    async def _import_chats(self) -> None:
        with contextlib.suppress(RpcError):  # another server is at it, or the store is down
            for path, stamp in (await self._services.store.stamps()).items():
                if stamp is None:
                    await self._on_thread_of(path, sessions.drop_if_stranded)
        for path in self._chats:
            outcome = await self._chat(path)
            await self._announce("SESSIONS", [outcome] if outcome else [])

    async def _chat(self, given: str) -> Outcome | None:
        services = self._services
        stage = ("session_missing", "session_not_detected")
        paths = ImportPaths(services.home, self._params.migration_source, None)
        try:
            path = await in_pool(services.pool, chat_path, paths, given)
            stage = "session_prepare", "failed_to_prepare_session"
            if not await services.store.session(path):
                cwd, _ = await in_pool(services.pool, folder_and_title, paths, path)
                record = await sessions.blank_record(cwd, services.config, services.providers)
                await services.store.begin_session(path, record)
            stage = "session_persist", "failed_to_append_thread_items"
            return await self._on_thread_of(path, sessions.extend)
        except Exception as error:
            log_if_unexpected(error)
            problem = f"{given}: {error}"
            return failure("SESSIONS", stage[0], problem, source=given, sub_error_type=stage[1])

    async def _on_thread_of(
        self, path: str, work: Callable[[Thread, str, Imports, Executor], Awaitable[T]]
    ) -> T:
        """Do work on the thread of a chat, in that thread's queue and under its claim."""
        services = self._services
        if not (session := await services.store.session(path)):
            raise RpcError("its thread was deleted during the import", "threadNotFound")

        async def claimed() -> T:
            async with services.threads.writing(session.thread_id) as thread:
                return await work(thread, path, services.store, services.pool)

        scope = thread_scope(session.thread_id)
        return await services.scheduler.run("import a chat", scope, claimed, owner=self._tasks)

    async def _announce(self, kind: wire.ItemType, outcomes: list[Outcome]) -> None:
        await self._report.note(kind, outcomes)
        self._services.notify(wire.ImportProgress(self._id, by_type(outcomes, [kind])))

    async def _end(self, branches: Supervisor) -> None:
        try:
            await branches.join()
            for result in self._report.results():
                self._account_for(result)
            await self._report.save(finished=True)
        finally:  # also when shutdown has no more time to wait
            self._services.notify(wire.ImportCompleted(self._id, self._report.results()))

    def _account_for(self, result: wire.TypeResult) -> None:
        """Log the failures of one type of item, and send its counts as telemetry."""
        for each in result.failures:
            level = logging.INFO if each.failure_stage == wire.LEFT_OUT else logging.WARNING
            log.log(level, "import %s: %s: %s", self._id, each.item_type, each.message)
        attributes: dict[str, str | int] = {
            "import_id": self._id,
            "type": result.item_type,
            "source": self._params.source or "",
            "provider_id": self._params.provider_id or "",
            "success_count": len(result.successes),
            "failed_count": len(result.failures),
        }
        self._services.telemetry.event("codex.external_agent_config.import", attributes)


def _left_out(kind: wire.ItemType, paths: ImportPaths, omission: SkippedEntry) -> Outcome:
    stage = wire.LEFT_OUT
    source, message = omission
    return failure(kind, stage, message, cwd=paths.cwd, source=source, error_type=stage)
