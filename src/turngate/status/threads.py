"""The loaded threads, with their turns and their MCP servers."""

from pathlib import PurePath
from typing import TYPE_CHECKING, Literal

from turngate.protocol.status import (
    McpServerState,
    McpState,
    ThreadState,
    TurnCounts,
    TurnFailures,
)
from turngate.services import Services
from turngate.status.view import StatusView, short
from turngate.status.workers import failure_of

if TYPE_CHECKING:
    from turngate.mcp.server_set import ServerSet
    from turngate.threads.thread import Thread

_WELL = ("connected", "notStarted")


def loaded(view: StatusView) -> list[ThreadState]:
    """The loaded threads: first those that wait or have failed, then the longest turns."""

    def servers_of(thread: "Thread") -> "ServerSet | None":
        return view.services.threads.resources[thread.id].mcp_servers

    def rank(thread: "Thread") -> tuple[bool, bool, float]:
        since = thread.turn.record.started_ms if thread.turn else view.now_ms
        return _state(thread) not in ("waiting", "failed"), _is_settled(servers_of(thread)), since

    return [
        ThreadState(
            thread.id,
            state=_state(thread),
            folder=short(PurePath(thread.record.cwd).name or "/"),
            model=short(thread.record.model),
            created_ms=thread.record.created_ms,
            turn_id=thread.turn.id if thread.turn else None,
            turn_ms=round(view.now_ms - thread.turn.record.started_ms) if thread.turn else None,
            questions=len(thread.open_requests),
            subscribers=len(thread.subscribers),
            mcp=_mcp(servers) if (servers := servers_of(thread)) else None,
            parent_id=thread.record.spawn.parent_id if thread.record.spawn else None,
            agent=_agent(thread),
        )
        for thread in sorted(view.services.loaded_threads(), key=rank)
    ]


def turns(view: StatusView) -> TurnCounts:
    states = [_state(thread) for thread in view.services.loaded_threads()]
    return TurnCounts(running=states.count("running"), waiting=states.count("waiting"))


def failed_turns(view: StatusView) -> list[TurnFailures]:
    """The last hour's failed turns by their kind, the latest first."""
    found: dict[str, TurnFailures] = {}
    latest = view.services.threads.failures.latest if view.has(Services.threads) else ()
    for each in reversed(latest):
        if each.at_ms > view.hour_ago_ms:
            last = TurnFailures(short(each.kind), 0, each.thread_id, each.turn_id, each.at_ms)
            found.setdefault(each.kind, last).count += 1
    return list(found.values())


def _state(thread: "Thread") -> Literal["idle", "running", "waiting", "failed"]:
    if thread.open_requests:
        return "waiting"
    if thread.turn:
        return "running"
    return "failed" if thread.status.type == "systemError" else "idle"


def _agent(thread: "Thread") -> str | None:
    spawn = thread.record.spawn
    return short(f"{spawn.nickname} ({spawn.role})") if spawn else None


def _is_settled(servers: "ServerSet | None") -> bool:
    if not servers:
        return True
    connections = (each.connection for each in servers.published.servers.values())
    changing = servers.refresher.dirty or servers.refresher.refreshing
    return not changing and all(connection.status in _WELL for connection in connections)


def _mcp(servers: "ServerSet") -> McpState:
    # Of an error only the reason: its message ends with the server's own stderr.
    states = [
        McpServerState(
            short(each.name),
            connection.status,
            connection.error.reason if connection.error else None,
        )
        for each, connection in servers.published.servers.values()
    ]
    states.sort(key=lambda each: each.status in _WELL)
    refresher = servers.refresher
    return McpState(
        refresher.dirty,
        refresher.refreshing,
        refresher.version,
        failure=failure_of(refresher),
        servers=states,
    )
