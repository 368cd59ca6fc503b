"""Cuts the lists that findings come from. That happens last, so that a cut hides no trouble."""

from turngate.protocol.status import Status
from turngate.status.view import StatusView

_LISTED = 50
_SERVERS = 10
_IMPORTS = 5
_FAILURES = 10


def cut(view: StatusView, status: Status) -> None:
    status.connections = view.first("connections", _LISTED, status.connections)
    status.failed_turns = view.first("failedTurns", _LISTED, status.failed_turns)
    failed_first = sorted(status.workers, key=lambda each: each.state != "failed")
    status.workers = view.first("workers", _LISTED, failed_first)
    watching = status.watching
    watching.skill_roots = view.first("watching.skillRoots", _LISTED, watching.skill_roots)
    status.threads = view.first("threads", _LISTED, status.threads)
    status.waiting_in_store = view.first("waitingInStore", _LISTED, status.waiting_in_store)
    for thread in status.threads:
        if thread.mcp:
            thread.mcp.servers = view.first("threads.mcp.servers", _SERVERS, thread.mcp.servers)
    status.imports = view.first("imports", _IMPORTS, status.imports)
    for each in status.imports:
        each.failures = view.first("imports.failures", _FAILURES, each.failures)
