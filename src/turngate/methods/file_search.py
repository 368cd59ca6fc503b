"""`fuzzyFileSearch`, once or as a session that walks its roots once and answers many queries."""

import asyncio

from turngate.files.index import MAX_PATHS, PathIndex
from turngate.methods.request import Request, machine_of
from turngate.protocol import file_search as wire
from turngate.protocol.errors import RpcError
from turngate.protocol.handshake import WarningNotice
from turngate.rpc.connection import Connection
from turngate.rpc.registry import Registry
from turngate.runtime import Scope, exclusive

family = Registry()

MAX_SEARCHES = 16
"""How many sessions one connection may have, and also how many single searches."""
_PROGRESS_SECONDS = 0.2


class _Search:
    """A walk of some folders and the index that it fills. Closing it ends the walk."""

    def __init__(self, request: Request, name: str, roots: list[str]) -> None:
        self._connection: Connection = request.connection
        resources = request.connection.resources
        kind = type(self)
        if not resources.get(kind, name) and resources.count(kind) >= MAX_SEARCHES:
            message = f"a connection can run {MAX_SEARCHES} file searches; let one end first"
            raise RpcError(message, "tooManySearches")
        self._tasks = request.connection.tasks.child("file search")
        self.index = PathIndex(roots, machine_of(request).file_pool)
        self.walk = self._tasks.spawn("walk", self._walk())
        resources.add(name, self)

    def close(self) -> None:
        self._tasks.cancel()

    async def _walk(self) -> None:
        await self.index.fill()
        if self.index.truncated:
            message = f"File search covers only the first {MAX_PATHS} paths; pick a smaller folder."
            self._connection.notify(WarningNotice(message))


class _Session(_Search):
    """A search that stays open, and sends the latest query's results as its walk goes on."""

    _answering: asyncio.Task[None] | None = None

    def ask(self, session_id: str, query: str) -> None:
        if self._answering:
            self._answering.cancel()  # nobody wants the files of an older query
        if not self._connection.gate.closed:
            self._answering = self._tasks.spawn("answer", self._answer(session_id, query))

    async def _answer(self, session_id: str, query: str) -> None:
        while True:
            await asyncio.wait([self.walk], timeout=_PROGRESS_SECONDS)
            complete = self.walk.done()
            files = await self.index.search(query)
            self._connection.notify(wire.SearchSessionUpdated(session_id, query, files))
            if complete:
                self._connection.notify(wire.SearchSessionCompleted(session_id))
                return


@family.method("fuzzyFileSearch", access="users")
async def search(
    request: Request, params: wire.FuzzyFileSearchParams
) -> wire.FuzzyFileSearchResponse:
    resources = request.connection.resources
    token = params.cancellation_token
    name = f"call {id(request)}" if token is None else f"token {token}"
    # It takes the place of an earlier search with the same token, and so cancels its walk.
    single = _Search(request, name, params.roots if params.query.strip() else [])
    request.detach()
    try:
        await asyncio.wait([single.walk])
        if single.walk.cancelled():
            return wire.FuzzyFileSearchResponse([])
        single.walk.result()
        return wire.FuzzyFileSearchResponse(await single.index.search(params.query))
    finally:
        if resources.get(_Search, name) is single:
            resources.release(_Search, name)


def _scope(params: wire.SearchSessionParams) -> Scope:
    return exclusive("file search", params.session_id)


@family.method("fuzzyFileSearch/sessionStart", access="users", scope=_scope, experimental=True)
def start_session(request: Request, params: wire.SearchSessionStartParams) -> None:
    session = _Session(request, params.session_id, params.roots)
    request.after_reply(lambda: session.ask(params.session_id, ""))


@family.method("fuzzyFileSearch/sessionUpdate", access="users", scope=_scope, experimental=True)
def update_session(request: Request, params: wire.SearchSessionUpdateParams) -> None:
    if (session := request.connection.resources.get(_Session, params.session_id)) is None:
        message = f"fuzzy file search session not found: {params.session_id}"
        raise RpcError(message, "searchSessionNotFound")
    request.after_reply(lambda: session.ask(params.session_id, params.query))


@family.method("fuzzyFileSearch/sessionStop", access="users", scope=_scope, experimental=True)
def stop_session(request: Request, params: wire.SearchSessionParams) -> None:
    request.connection.resources.release(_Session, params.session_id)
