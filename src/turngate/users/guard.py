"""Who may call a method, and on what. Every request of a user is checked here, and only here."""

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from msgspec.structs import replace

from turngate.core.threads import Threads
from turngate.principal import Principal
from turngate.protocol.errors import RpcError, overloaded
from turngate.protocol.threads import OpenedThread
from turngate.rpc.connection import Connection
from turngate.rpc.request import Request, RequestWork
from turngate.rpc.share import CHANGE_WEIGHT
from turngate.store.records import AuditEntry
from turngate.users.audit import Audit, request_entry

_CHANGES_NOTHING = re.compile(
    r"(.*/(read|list|get|info|status|diagnostics|detect|installed|unsubscribe|readHistories)"
    r"|fs/(readFile|readDirectory|getMetadata|watch|unwatch)|fuzzyFileSearch.*"
    r"|command/exec/(write|resize)|process/(writeStdin|resizePty)|thread/readState/update)"
)
"""The methods that stay out of the audit trail, unless they are refused or reach another's."""
_STOPS = "turn/interrupt", "turngate/run/stop", "command/exec/terminate", "process/kill"
"""The methods that run even when the trail has no room for them."""


class Guard:
    """Lets a user's request through as its method's `access` says, and has it audited.

    `relayed` gives the threads that a connection follows on other nodes, which check it too.
    """

    def __init__(
        self, threads: Threads, audit: Audit, relayed: Callable[[Connection], Collection[str]]
    ) -> None:
        self._threads = threads
        self._audit = audit
        self._relayed = relayed

    def admit(self, request: Request[Any], work: RequestWork) -> RequestWork:
        """Refuse at once what needs no look at the store, so that it enters nobody's queue."""
        user = request.user
        assert user
        method = request.method
        if method.access == "admins" and not user.admin:
            refusal = RpcError(f"{method.name} is for this server's admins", "adminsOnly")
            raise self._refused(request, refusal)
        for thread_id in method.threads_in(request.params):
            if thread := self._threads.loaded.get(thread_id):
                self._check(request, user, thread_id, thread.record.owner)
        if (share := request.connection.share) and not _CHANGES_NOTHING.fullmatch(method.name):
            share.count_message(CHANGE_WEIGHT - 1)  # its transport has counted one
        return partial(self._run, request, user, work)

    async def _run(self, request: Request[Any], user: Principal, work: RequestWork) -> object:
        is_anothers = False
        for thread_id in request.method.threads_in(request.params):
            owner = await self._threads.owner_of(thread_id)
            if owner or thread_id not in self._relayed(request.connection):  # else ephemeral there
                self._check(request, user, thread_id, owner)
            is_anothers |= owner not in (None, user.name)
        is_notable = is_anothers or not _CHANGES_NOTHING.fullmatch(request.method.name)
        if not (is_notable and request.connection.role.is_local):  # or its own node records it
            return await work()
        if not self._audit.record_request(entry := _entry(request)):
            if request.method.name in _STOPS:
                return await work()
            raise overloaded("userAuditBytes", "You have filled today's share of the audit trail.")
        await self._audit.save()  # or a crash could hide what it does
        try:
            result = await work()
        except Exception as error:
            reason = error.reason if isinstance(error, RpcError) else "internalError"
            self._audit.record(replace(entry, outcome=reason))
            raise
        if isinstance(result, OpenedThread) and not entry.thread_id:  # it had no id until now
            self._audit.record(replace(entry, thread_id=result.thread.id))
        return result

    def _check(
        self, request: Request[Any], user: Principal, thread_id: str, owner: str | None
    ) -> None:
        """Refuse another's thread exactly as one that never was."""
        if owner != user.name and not user.admin:
            refusal = RpcError(f"thread not found: {thread_id}", "threadNotFound")
            raise self._refused(request, refusal)

    def _refused(self, request: Request[Any], refusal: RpcError) -> RpcError:
        self._audit.record_request(replace(_entry(request), outcome="refused"))
        return refusal


def _entry(request: Request[Any]) -> AuditEntry:
    assert request.user
    return request_entry(request.user.name, request.method.name, request.params)
