"""Listing threads and reading their history. None of it loads a thread."""

import re
from typing import Literal

from turngate.config.servers_folder import absolute
from turngate.core.threads import on_thread
from turngate.methods.paging import sorted_page
from turngate.methods.request import Request, machine_of
from turngate.principal import Principal, is_admin, reaches
from turngate.protocol import listing
from turngate.protocol.errors import invalid_cursor, invalid_params
from turngate.protocol.handshake import WarningNotice
from turngate.protocol.threads import ThreadStatus, TurnsPage
from turngate.protocol.wire import PageParams
from turngate.rpc.registry import Registry
from turngate.store.records import SPAWNED, ThreadQuery, ThreadRecord
from turngate.threads.reader import HistoryReader, page_size
from turngate.threads.views import thread_view

family = Registry()

_ORDER: dict[str | None, Literal["created_ms", "updated_ms", "recency_ms"]] = {
    "updated_at": "updated_ms",
    "recency_at": "recency_ms",
}
_INTERACTIVE = ["cli", "vscode"]
_PARTIAL = (
    "This thread is too long for one reply, so its oldest part is left out."
    " thread/turns/list and thread/items/list have all of it."
)


@family.method("thread/read", access="owner", scope=on_thread)
async def read(request: Request, params: listing.ThreadReadParams) -> listing.ThreadReadResult:
    threads = request.services.threads
    reader = await threads.reader(params.thread_id, history=bool(params.include_turns))
    if reader.store is threads.store:
        await threads.markers.write([reader.record])
    turns = await reader.snapshot() if params.include_turns else []
    warn_if_partial(request, reader)
    view = thread_view(reader.record, reader.loaded, threads.markers, turns=turns)
    return listing.ThreadReadResult(view, reader.record.read_state)


@family.method("thread/turns/list", access="owner", needs_thread=True)
async def list_turns(request: Request, params: listing.TurnsListParams) -> TurnsPage:
    reader = await request.services.threads.reader(params.thread_id)
    async with request.connection.room_for_bulk():
        return await reader.turns(
            params.cursor, params.limit, order=params.sort_direction, view=params.items_view
        )


@family.method("thread/items/list", access="owner", needs_thread=True)
async def list_items(request: Request, params: listing.ItemsListParams) -> listing.ItemsPage:
    reader = await request.services.threads.reader(params.thread_id)
    async with request.connection.room_for_bulk():
        return await reader.items(params)


@family.method("thread/loaded/list", access="users")
def list_loaded(request: Request, params: PageParams) -> listing.LoadedListResult:
    router = request.services.router
    here = request.services.threads.loaded.values()
    loaded = {each.id for each in here if reaches(request.user, each.record.owner)}
    if router:
        loaded.update(router.relayed_threads(request.connection))
    page, cursor = sorted_page(loaded, str, params)
    return listing.LoadedListResult(page, cursor)


@family.method("thread/list", access="users")
async def list_threads(
    request: Request, params: listing.ThreadListParams
) -> listing.ThreadListResult:
    if params.attached_to_thread_id or params.project_id or params.section_id:
        return listing.ThreadListResult([], {})  # no thread here has any of these
    threads = request.services.threads
    query = _query(params, machine_of(request).home.start_folder)
    _limit_to_owner(query, request.user, params.user)
    if is_admin(request.user) and await request.services.has_codex_threads():
        await request.services.codex_threads.before_listing()
    found = await threads.store.threads(query)
    page = found[: query.limit - 1]
    elsewhere = await threads.node.busy([record.id for record in page]) if threads.node else {}
    await threads.markers.sweep(threads.store)
    await threads.markers.write(page)
    views = [thread_view(record, threads.loaded.get(record.id), threads.markers) for record in page]
    for view in views:
        if view.id in elsewhere and view.id not in threads.loaded:
            view.status = ThreadStatus("active", ()) if elsewhere[view.id] else ThreadStatus("idle")

    def cursor(records: list[ThreadRecord]) -> str | None:
        return f"{getattr(records[0], query.order)}.{records[0].id}" if records else None

    return listing.ThreadListResult(
        data=views,
        read_states={record.id: record.read_state for record in page},
        next_cursor=cursor(found[len(page) :]),
        backwards_cursor=cursor(page),
    )


def warn_if_partial(request: Request, reader: HistoryReader) -> None:
    """Have the client told, after its reply, if that lacks the oldest part of the history."""
    if reader.lacks_oldest:
        notice = WarningNotice(_PARTIAL, reader.record.id)
        request.after_reply(lambda: request.connection.notify(notice))


def _query(params: listing.ThreadListParams, start_folder: str | None) -> ThreadQuery:
    start = None
    if params.cursor is not None:
        if (parsed := re.fullmatch(r"([0-9]{1,18})\.([0-9a-f-]{36})", params.cursor)) is None:
            raise invalid_cursor(params.cursor)
        start = int(parsed[1]), parsed[2]
    cwds = [params.cwd] if isinstance(params.cwd, str) else params.cwd or []
    return ThreadQuery(
        order=_ORDER.get(params.sort_key, "created_ms"),
        descending=params.sort_direction != "asc",
        start=start,
        limit=page_size(params.limit) + 1,
        archived=bool(params.archived),
        text=params.search_term or "",
        cwds=[absolute(cwd, start_folder) for cwd in cwds],
        providers=params.model_providers or [],
        sources=_sources(params),
        originators=params.originators or [],
        ids=params.included_thread_ids,
        excluded_ids=params.excluded_thread_ids or [],
        metadata=params.metadata or {},
        parent_id=params.parent_thread_id,
        ancestor_id=params.ancestor_thread_id,
    )


def _limit_to_owner(query: ThreadQuery, user: Principal | None, asked_for: str | None) -> None:
    """Each lists their own threads. An admin gets others by naming those or their user."""
    names_threads = query.ids is not None or query.parent_id or query.ancestor_id
    if is_admin(user) and (asked_for or names_threads):
        query.owner = asked_for
    elif user:
        query.owner = user.name
        query.with_unowned = user.admin


def _sources(params: listing.ThreadListParams) -> list[str]:
    """The sources to list. Sub-agents show only to a client that asks for them."""
    if params.parent_thread_id and params.ancestor_thread_id:
        raise invalid_params("`parentThreadId` cannot be combined with `ancestorThreadId`")
    if params.source_kinds:
        return [SPAWNED if kind == "subAgent" else kind for kind in params.source_kinds]
    return [SPAWNED] if params.parent_thread_id or params.ancestor_thread_id else _INTERACTIVE
