"""The status for a terminal, what is stuck first."""

import time
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import get_args

from rich.console import Group, RenderableType
from rich.text import Text

from turngate.cli.tables import as_tree, table
from turngate.cli.text import explicit
from turngate.protocol.status import ClusterState, Level, McpState, Status, ThreadState, Work
from turngate.status.view import duration

_RECENT = 10
_ROWS = 15


def overview(status: Status, with_tasks: bool) -> RenderableType:
    def more(count: int, what: str) -> list[RenderableType]:
        return [Text(f"{count} more {what}.", "dim")] if count > 0 else []

    def unlisted(field: str, entries: Sequence[object] = ()) -> int:
        return status.omitted.get(field, 0) + len(entries[_ROWS:])

    title = f"At {_clock(status.now_ms)}: turngate {status.release}, pid {status.pid}"
    parts: list[RenderableType] = [Text(explicit(title))]
    if not any(each.level == "stuck" for each in status.findings):
        parts.append(Text("Nothing is stuck.", "green"))
    parts += table((), _findings(status))
    waiting = "at least " * ("waitingInStore" in status.unavailable) + str(status.turns.waiting)
    parts += Text(), Text(f"Turns: {status.turns.running} running, {waiting} waiting.")
    parts.append(Text(f"Cost of the last hour: {_cost(status)}."))
    queued = [each for queue in status.queues for each in (*queue.running, *queue.waiting)]
    parts += _work_table("In progress", [*queued, *status.unqueued])
    parts += more(unlisted("queues.work") + unlisted("unqueued"), "requests")
    parts += more(unlisted("queues"), "queues")
    complete = [each for each in status.recent if _ended_ms(each) >= status.recent_since_ms]
    parts += _work_table("Recent", status.recent[-_RECENT:])
    parts += more(len(complete) - _RECENT, f"since {_clock(status.recent_since_ms)}")
    parts += table(
        ("Connection", "Gate", "Running", "Pending", "Unread bytes"),
        [
            (c.name, c.gate, c.running, c.pending, c.backlog_bytes)
            for c in status.connections[:_ROWS]
        ],
    )
    parts += more(unlisted("connections", status.connections), "connections")
    parts += table(
        ("Worker", "State", "Next run", "Last result, or why it is off"),
        [(w.name, w.state, _time(w.next_run_ms), w.detail or "") for w in status.workers],
    )
    parts += more(unlisted("workers"), "workers")
    parts += _threads(status.threads[:_ROWS])
    parts += more(unlisted("threads", status.threads), "threads")
    roots = [root for root in status.watching.skill_roots if root.watched or root.skills]
    parts += table(
        ("Skill folder", "Skills", "Followed by"),
        [(root.path, root.skills, "watch" if root.watched else "poll") for root in roots[:_ROWS]],
    )
    parts += more(unlisted("watching.skillRoots", roots), "skill folders")
    parts += table(("Import", "State"), [(i.id, "running") for i in status.imports if i.running])
    if status.cluster:
        parts += _cluster(status.cluster)
        parts += more(unlisted("cluster.owners", status.cluster.owners), "owned threads")
    if with_tasks:
        rows = [(task.owner, task.name, task.awaits or "") for task in status.tasks]
        parts += table(("Owner", "Task", "Awaits"), rows)
        parts += more(unlisted("tasks"), "tasks")
    return Group(*parts)


def _work_table(title: str, works: Sequence[Work]) -> Iterator[RenderableType]:
    def row(work: Work) -> tuple[str, ...]:
        queue = (work.queue or "") + " (shared)" * work.shared
        ran = "" if work.state in ("waiting", "dropped", "refused") else duration(work.ran_ms)
        waited = duration(work.waited_ms)
        return work.name, work.origin, queue, work.state, waited, ran, work.reason or ""

    headers = title, "From", "Queue", "State", "Waited", "Ran", "Reason"
    return table(headers, list(map(row, works)))


def _findings(status: Status) -> list[tuple[str, str]]:
    rows: list[tuple[str, str]] = []
    for level in get_args(Level):
        listed = [(level, each.text) for each in status.findings if each.level == level]
        rows += listed
        if more := status.omitted.get(f"findings.{level}"):
            rows.append((level, f"And {more} more, of {len(listed) + more} in all."))
    return rows


def _cost(status: Status) -> str:
    if "costs" in status.unavailable:
        return "cannot be read"
    if not (costs := status.costs) or not costs.requests:
        return "no model request"
    gaps = {
        f"no price for {costs.unpriced_requests} of {costs.requests}": costs.unpriced_requests,
        f"{costs.awaited_requests} not priced yet": costs.awaited_requests,
        f"{costs.cut_requests} cut short with no usage": costs.cut_requests,
        f"{costs.unsaved + costs.dropped} not saved": costs.unsaved + costs.dropped,
        f"only the first {costs.requests} counted": status.omitted.get("costs"),
    }
    usd = Decimal(costs.known_usd)
    amount = f"${costs.known_usd}" if 0 < usd < 1 else f"${usd:.2f}"
    if lacking := [text for text, count in gaps.items() if count]:
        bound = f"at least {amount}" if usd else "unknown"
        return f"{bound} (requests: {'; '.join(lacking)})"
    return amount


def _threads(threads: Sequence[ThreadState]) -> Iterator[RenderableType]:
    def row(indent: str, each: ThreadState) -> tuple[object, ...]:
        name = f"{indent}{each.id} {each.agent or ''}"
        turn = _time(each.turn_ms)
        return name, each.state, each.folder, each.model, turn, each.subscribers, _mcp(each.mcp)

    rows = [row(*placed) for placed in as_tree(threads, lambda each: (each.id, each.parent_id))]
    return table(("Thread", "State", "Folder", "Model", "Turn", "Clients", "MCP"), rows)


def _cluster(cluster: ClusterState) -> Iterator[RenderableType]:
    names = {
        node.id: (node.address or node.id) + " (this one)" * (node.id == cluster.node)
        for node in cluster.nodes
    }
    yield from table(
        ("Node", "Lease left", "Threads"),
        [(names[n.id], duration(max(n.lease_ms, 0)), n.leases) for n in cluster.nodes],
    )
    yield from table(
        ("Thread", "Owner", "Epoch"),
        [(o.thread_id, names.get(o.node, o.node), o.epoch) for o in cluster.owners[:_ROWS]],
    )


def _ended_ms(work: Work) -> float:
    return work.queued_at_ms + work.waited_ms + work.ran_ms


def _clock(milliseconds: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(milliseconds / 1000))


def _time(milliseconds: float | None) -> str:
    return "" if milliseconds is None else duration(milliseconds)


def _mcp(mcp: McpState | None) -> str:
    if not mcp:
        return ""
    marks = [f"version {mcp.version}", *["dirty"] * mcp.dirty, *["refreshing"] * mcp.refreshing]
    return ", ".join([*marks, *(f"{each.name} {each.status}" for each in mcp.servers)])
