"""What deserves a look, in words, worst first. It is derived from the status before its cut."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from turngate.protocol.imports import LEFT_OUT
from turngate.protocol.status import Finding, Level, Status, Work
from turngate.status.view import StatusView, duration

STUCK_MS = 1000
_LATELY_MS = 300_000
_SLOW_READER_BYTES = 1 << 20
_OF_A_KIND = 8
_FATES = {
    "dropped": "never ran: its connection's gate had closed",
    "unheard": "ran on after its client had left",
    "refused": "was refused",
    "failed": "failed",
}
_ROUTINE_REFUSAL = "account/bedrock/checkGovCloudRequirements"
"""The terminal UI asks for this at each start, and needs no answer."""


def findings(
    view: StatusView, status: Status, *, waits: Sequence[float], unreadable: dict[str, str]
) -> list[Finding]:
    """The worst few of each kind. The others are counted, by level, among what is omitted.

    `waits` also has the queues that `status` does not list. `unreadable` has a cause by field.
    """
    kinds = (
        *(_shutdown, _queues, _connections, _threads, _waiting_in_store, _failed_turns),
        *(_workers, _fates, _skills, _costs, _imports),
    )
    found = [
        Finding("problem", field, f"`{field}` cannot be read: {cause}.")
        for field, cause in unreadable.items()
    ]
    for kind in kinds:
        ranked = sorted(kind(status), key=_rank)
        found += ranked[:_OF_A_KIND]
        view.omitted.update(f"findings.{each.level}" for each in ranked[_OF_A_KIND:])
    listed = sum(bool(queue.waiting) for queue in status.queues)
    view.omitted.update(f"findings.{_level_of(wait)}" for wait in waits[listed:])
    return sorted(found, key=_rank)


def _rank(finding: Finding) -> int:
    return get_args(Level).index(finding.level)


def _level_of(waited_ms: float) -> Level:
    return "stuck" if waited_ms >= STUCK_MS else "note"


def _who(work: Work) -> str:
    return f"{work.name} from {work.origin}"


def _shutdown(status: Status) -> Iterator[Finding]:
    if now := status.shutdown:
        text = f"Shutdown is in stage {now.stage} of 5, {now.doing}, for {duration(now.for_ms)}."
        waits = f" It waits for {', '.join(now.waits_for)}." if now.waits_for else ""
        yield Finding("stuck", "shutdown", text + waits)


def _queues(status: Status) -> Iterator[Finding]:
    for queue in status.queues:
        if queue.waiting and queue.running:
            head = queue.waiting[0]
            holder = queue.running[0]
            more = queue.waiting_count - 1
            yield Finding(
                _level_of(head.waited_ms),
                "queues",
                f"{_who(head)} has waited {duration(head.waited_ms)} on `{queue.name}` behind"
                f" {_who(holder)}, which has run for {duration(holder.ran_ms)}."
                + (f" Behind it: {more} more." if more else ""),
            )


def _connections(status: Status) -> Iterator[Finding]:
    for each in status.connections:
        if not each.connected:
            text = f"{each.name} has left. Its handlers that still run: {each.running}."
            yield Finding("note", "connections", text)
        elif each.backlog_bytes > _SLOW_READER_BYTES:
            text = f"{each.name} is behind in reading, by {each.backlog_bytes >> 20} MiB."
            yield Finding("stuck", "connections", text)


def _threads(status: Status) -> Iterator[Finding]:
    for thread in status.threads:
        name = f"Thread {thread.id}"
        if thread.questions and thread.subscribers:
            yield Finding("note", "threads", f"{name} waits for a client's approval or answer.")
        elif thread.questions:
            text = f"{name} waits for an answer, and no client is subscribed; resume it."
            yield Finding("stuck", "threads", text)
        if not (mcp := thread.mcp):
            continue
        if mcp.failure:
            yield Finding("problem", "threads", f"{name}: the MCP refresh failed: {mcp.failure}.")
        elif mcp.dirty or mcp.refreshing:
            text = f"{name}: MCP calls wait for the refresh that follows version {mcp.version}."
            yield Finding("note", "threads", text)
        for server in mcp.servers:
            about = f"{name}: MCP server `{server.name}`"
            if server.status == "starting":
                yield Finding("note", "threads", f"{about} is starting, and its calls wait.")
            elif server.reason:
                text = f"{about} is down ({server.reason}); run `turngate doctor`."
                yield Finding("problem", "threads", text)


def _waiting_in_store(status: Status) -> Iterator[Finding]:
    for thread_id in status.waiting_in_store:
        text = f"Thread {thread_id} waits in the store for an answer; see `turngate approvals`."
        yield Finding("stuck", "waitingInStore", text)


def _failed_turns(status: Status) -> Iterator[Finding]:
    for each in status.failed_turns:
        ago = duration(max(0, status.now_ms - each.at_ms))
        text = f"Turn {each.turn_id} of thread {each.thread_id} failed ({each.kind}) {ago} ago."
        more = f" In the last hour, {each.count} failed that way." if each.count > 1 else ""
        yield Finding("problem", "failedTurns", f"{text}{more} The log has the cause.")


def _workers(status: Status) -> Iterator[Finding]:
    for each in status.workers:
        if each.state == "failed":
            yield Finding("problem", "workers", f"Worker `{each.name}` failed: {each.detail}.")


def _fates(status: Status) -> Iterator[Finding]:
    lately = Counter(
        (_who(each), each.state, each.reason)
        for each in reversed(status.recent)
        if each.state in _FATES
        and each.name != _ROUTINE_REFUSAL
        and status.now_ms - (each.queued_at_ms + each.waited_ms + each.ran_ms) < _LATELY_MS
    )
    is_cut = status.recent_since_ms > max(status.started_ms, status.now_ms - _LATELY_MS)
    for (who, state, reason), count in lately.items():
        outcome = _FATES["failed" if reason == "cancelled" else state]
        text = f"{who} {outcome}" + (f" ({reason})" if reason else "")
        text += f", {'at least ' * is_cut}{count} times." if count > 1 else "."
        yield Finding("problem" if reason == "serverOverloaded" else "note", "recent", text)


def _skills(status: Status) -> Iterator[Finding]:
    watching = status.watching
    if watching.polling:
        text = "The system refuses to watch files, so changes are found late, by polling."
        yield Finding("problem", "watching", text)
    if watching.held_skill_changes:
        text = "A skill edit was seen, and is held back: skills/changed goes out once in 10 s."
        yield Finding("note", "watching", text)
    for root in watching.skill_roots:
        if root.errors:
            text = f"Skills under {root.path} that do not load: {root.errors}; see skills/list."
            yield Finding("problem", "watching", text)


def _costs(status: Status) -> Iterator[Finding]:
    if not (costs := status.costs):
        return
    if costs.pending:
        yield Finding("note", "costs", f"Turns that wait for the backend's price: {costs.pending}.")
    for reason, count in costs.unsettled.items():
        yield Finding(
            "note", "costs", f"Turns that the backend will not price ({reason}): {count}."
        )
    if costs.prices_unreadable:
        text = "The configuration does not load, so no cost is taken from [costs.prices]."
        yield Finding("problem", "costs", f"{text} Run `turngate doctor`.")
    if count := costs.unpriced_requests:
        text = f"Model requests with no price or no usage: {count}. Set [costs.prices]."
        yield Finding("note", "costs", text)
    if costs.dropped:
        text = f"Cost records that were lost while the store was behind: {costs.dropped}."
        yield Finding("problem", "costs", text)


def _imports(status: Status) -> Iterator[Finding]:
    for each in status.imports:
        for failure in each.failures:
            if failure.stage != LEFT_OUT:
                cause = failure.error_type or failure.stage
                text = f"Import {each.id}: an item of type {failure.item_type} failed ({cause})."
                yield Finding("problem", "imports", text)
