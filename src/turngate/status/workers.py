"""Each worker's state, last result and next run, or why it is off.

Of a failure only the kind is shown. Its text may quote a secret, and is in the log.
"""

import asyncio

from turngate.protocol.status import Worker
from turngate.runtime import Periodic, Refresher
from turngate.services import Services
from turngate.status.view import StatusView, ms, short

_COSTS = "turn costs"
_MODELS = "model catalog"
_TELEMETRY = "telemetry"


def workers(view: StatusView) -> list[Worker]:
    services = view.services
    ticker = services.costs.settler.ticker if view.has(Services.costs) else None
    periodic = [
        each
        for each in services.workers.workers
        if isinstance(each, Periodic) and each is not ticker
    ]
    found = [_periodic(view, each) for each in periodic]
    if not any(each.name == _MODELS for each in found):
        found.append(_not_running(view, _MODELS))
    found += [_costs(view), *_telemetry(view)]
    if view.has(Services.codex_threads):
        found.append(_refresher(services.codex_threads.indexer))
    if reconfigurer := Services.reconfigurer.if_made(services):
        found.append(_refresher(reconfigurer.background_reload))
    return found


def failure_of(worker: Periodic | Refresher) -> str | None:
    if not worker.failure:
        return None
    if (kind := worker.failure.__name__) == "ConfigError":
        return "the configuration does not load; run `turngate doctor`"
    return f"{kind}; the server's log has the message"


def _not_running(view: StatusView, name: str) -> Worker:
    stopped = view.services.phase.stage >= 3
    return Worker(name, "off", "stopped for shutdown" if stopped else "it starts with a client")


def _periodic(view: StatusView, periodic: Periodic) -> Worker:
    state, detail = periodic.last_result or ("ok", "")
    worker = Worker(short(periodic.name), "working")
    if periodic.next_run is not None:
        worker.next_run_ms = ms(max(0, periodic.next_run - asyncio.get_running_loop().time()))
        worker.state = "sleeping" if state == "ok" else state
    if state == "failed":
        worker.detail = failure_of(periodic) or "the server's log has the message"
    else:
        worker.detail = view.cleaned(detail) or None
    return worker


def _refresher(refresher: Refresher) -> Worker:
    worker = Worker(refresher.name, "idle", failure_of(refresher))
    if refresher.closed:
        worker.state = "off"
        worker.detail = "stopped for shutdown"
    elif refresher.refreshing:
        worker.state = "working"
    elif refresher.failure:
        worker.state = "failed"
    return worker


def _costs(view: StatusView) -> Worker:
    if not view.has(Services.costs) or view.services.phase.stage >= 3:
        return _not_running(view, _COSTS)
    settler = view.services.costs.settler
    worker = _periodic(view, settler.ticker) if settler.ticker else Worker(_COSTS, "off")
    if settler.state == "off":
        why = settler.why or "it has not looked for a backend yet"
        broken = why.startswith("failed to load configuration")  # the rest may quote the file
        worker.detail = why.partition(":")[0] if broken else view.cleaned(why)
    elif settler.state != "ready":
        worker.detail = view.cleaned(": ".join(filter(None, (settler.state, settler.why))))
        if settler.why:
            worker.state = "failed" if settler.recording else "off"
    return worker


def _telemetry(view: StatusView) -> list[Worker]:
    if not view.has(Services.telemetry):
        return [_not_running(view, _TELEMETRY)]
    telemetry = view.services.telemetry
    reloader = _refresher(telemetry.reloader)
    reloader.name = _TELEMETRY
    if reloader.state == "failed" and telemetry.exporters:
        reloader.detail = f"the old exporters stay: {reloader.detail}"
    elif reloader.state == "idle" and not telemetry.exporters:
        reloader.state = "off"
        reloader.detail = "[otel] named no exporter when it was last read"
    elif reloader.state == "idle":
        reloader.detail = f"loads: {telemetry.reloader.version}"
    if telemetry.dropped:
        lost = f"records dropped: {telemetry.dropped}"
        reloader.detail = "; ".join(filter(None, (reloader.detail, lost)))
    channels = telemetry.exporters.channels if telemetry.exporters else {}
    return [reloader] + [
        Worker(f"{_TELEMETRY} {signal}", "failed", view.cleaned(channel.last_error))
        if channel.last_error
        else Worker(f"{_TELEMETRY} {signal}", "idle")
        for signal, channel in channels.items()
    ]
