"""The server's gauges."""

import os

from turngate.methods.request import Request
from turngate.protocol.diagnostics import Diagnostics, Gauge, ProcessFigures
from turngate.protocol.wire import Params
from turngate.rpc.registry import Registry

family = Registry()


@family.method("server/diagnostics", experimental=True)
def diagnostics(request: Request, params: Params) -> Diagnostics:
    hub = request.services.hub
    threads = request.services.loaded_threads()
    pending = sum(connection.pending_requests for connection in hub.connections)
    queued = request.services.scheduler.queued
    gauges = {
        "app.requests.in_flight": pending,
        "app.requests.queued": queued,
        "app.server_requests.pending": sum(len(thread.open_requests) for thread in threads),
        "core.mailbox.pending": sum(len(thread.turn.inbox) for thread in threads if thread.turn),
        "core.threads.live": len(threads),
        "core.turns.active": sum(bool(thread.turn) for thread in threads),
        "mcp.connections.live": request.services.mcp.live_connections,
    }
    process = ProcessFigures(os.getpid(), _resident_bytes())
    return Diagnostics(process, [Gauge(name, gauges[name]) for name in sorted(gauges)])


def _resident_bytes() -> int | None:
    try:
        with open("/proc/self/statm") as figures:
            return int(figures.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return None
