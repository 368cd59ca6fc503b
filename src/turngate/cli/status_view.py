"""The status for a terminal, what is stuck first."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from turngate.cli.text import explicit
from turngate.cli.tree import as_tree
from turngate.protocol.status import ClusterState, McpState, Status, Work
from turngate.status.view import duration

_RECENT = 10
_ROWS = 15
_STYLES = {
    **dict.fromkeys(("stuck", "dropped", "failed", "refused", "closed"), "bold red"),
    **dict.fromkeys(("problem", "waiting", "unheard"), "yellow"),
    **dict.fromkeys(("running", "working", "answered", "ok"), "green"),
    **dict.fromkeys(("off", "note"), "dim"),
}


def overview(status: Status, with_tasks: bool) -> RenderableType:
    parts: list[RenderableType] = [Text(explicit(f"turngate {status.release}, pid {status.pid}"))]
    if not any(each.level == "stuck" for each in status.findings):
        parts.append(Text("Nothing is stuck.", "green"))
    parts += table((), [(each.level, each.text) for each in status.findings])
    queued = [each for queue in status.queues for each in (*queue.running, *queue.waiting)]
    parts += work_table("In progress", [*queued, *status.unqueued])
    parts += work_table("Recent", status.recent[-_RECENT:])
    parts += table(
        ("Connection", "Gate", "Running", "Pending", "Unread bytes"),
        [
            (c.name, c.gate, c.running, c.pending, c.backlog_bytes)
            for c in status.connections[:_ROWS]
        ],
    )
    parts += table(
        ("Worker", "State", "Next run", "Last result, or why it is off"),
        [(w.name, w.state, _time(w.next_run_ms), w.detail or "") for w in status.workers],
    )
    parts += table(
        ("Thread", "Turn", "Clients", "MCP"),
        [
            (f"{indent}{t.id} {t.agent or ''}", _time(t.turn_ms), t.subscribers, _mcp(t.mcp))
            for indent, t in as_tree(status.threads[:_ROWS], lambda t: (t.id, t.parent_id))
        ],
    )
    parts += table(
        ("Skill folder", "Skills", "Followed by"),
        [
            (root.path, root.skills, "watch" if root.watched else "poll")
            for root in status.watching.skill_roots[:_ROWS]
            if root.watched or root.skills
        ],
    )
    parts += table(("Import", "State"), [(i.id, "running") for i in status.imports if i.running])
    if status.cluster:
        parts += _cluster(status.cluster)
    if with_tasks:
        rows = [(task.owner, task.name, task.awaits or "") for task in status.tasks]
        parts += table(("Owner", "Task", "Awaits"), rows)
    longest = max(len(status.connections), len(status.threads), len(status.watching.skill_roots))
    if status.omitted or longest > _ROWS:
        parts.append(Text("\nLong lists are cut; --json has more, and counts the rest.", "dim"))
    return Group(*parts)


def work_table(title: str, works: Sequence[Work]) -> Iterator[RenderableType]:
    def row(work: Work) -> tuple[str, ...]:
        queue = (work.queue or "") + " (shared)" * work.shared
        ran = "" if work.state in ("waiting", "dropped", "refused") else duration(work.ran_ms)
        return work.name, work.origin, queue, work.state, duration(work.waited_ms), ran

    return table((title, "From", "Queue", "State", "Waited", "Ran"), list(map(row, works)))


def table(headers: Sequence[str], rows: Sequence[Iterable[object]]) -> Iterator[RenderableType]:
    """A table after a blank line, or nothing without rows. A client's text in it stays text."""
    if rows:
        made = Table(box=None, show_header=bool(headers), pad_edge=False)
        for header in headers or [""] * len(list(rows[0])):
            made.add_column(header, overflow="fold")
        for row in rows:
            made.add_row(*(_cell(str(cell)) for cell in row))
        yield from (Text(), made)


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


def _cell(text: str) -> Text:
    return Text(explicit(text).replace("\n", "\\n"), _STYLES.get(text, ""))


def _time(milliseconds: float | None) -> str:
    return "" if milliseconds is None else duration(milliseconds)


def _mcp(mcp: McpState | None) -> str:
    if not mcp:
        return ""
    marks = [f"version {mcp.version}", *["dirty"] * mcp.dirty, *["refreshing"] * mcp.refreshing]
    return ", ".join([*marks, *(f"{each.name} {each.status}" for each in mcp.servers)])
