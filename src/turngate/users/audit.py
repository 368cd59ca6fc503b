"""The trail of what users and their agents did. It holds no prompt, output, content or key."""

import hashlib
import re
import time
from collections import Counter
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple, replace

from turngate.core.threads import Threads
from turngate.limits import Limits
from turngate.protocol.deltas import Deltas
from turngate.protocol.encoding import encode
from turngate.protocol.open_request import OpenRequest
from turngate.protocol.turns import ItemCompleted, ItemStarted
from turngate.protocol.wire import Json, Params, Wire, new_id
from turngate.redaction import redact
from turngate.runtime import Periodic, Supervisor
from turngate.store import audit
from turngate.store.records import AuditEntry
from turngate.store.side_log import SideLog

_KEPT = {
    *("command", "cwd", "path", "sourcePath", "destinationPath", "keyPath", "filePath", "source"),
    *("id", "turnId", "itemId", "server", "tool", "pluginName", "pluginId", "decision", "action"),
    *("host", "sandbox", "approvalPolicy", "model", "admin", "budgetUsd", "user"),
}
"""The only fields whose values are recorded."""
_HOLDERS = ("changes", "edits", "result", "networkApprovalContext")
"""The fields that are searched for more of those."""
_READ = _KEPT.union(_HOLDERS)
"""The fields of a request that are encoded at all, since the others may be large."""
_LONGEST_TEXT = 8000
_LONGEST_LIST = 50
_ACTIONS = re.compile(rb'"type":"(commandExecution|fileChange|mcpToolCall|dynamicToolCall)"')
_HEAD_BYTES = 512
_ROW_BYTES = 200
"""About what an entry takes in the store beside its texts."""
_DAY_SECONDS = 86_400
_PRUNE_SECONDS = 3600


class _ItemEvent(Wire):
    """The params of `item/started` and `item/completed`."""

    thread_id: str
    turn_id: str
    item: Json


class _Frame(Wire):
    """An item's notification, as a whole."""

    params: _ItemEvent


def request_entry(actor: str, method: str, params: Params) -> AuditEntry:
    fields = zip(params.__struct_encode_fields__, astuple(params), strict=True)
    facts = {name: value for name, value in fields if name in _READ and value is not UNSET}
    thread_id = getattr(params, "thread_id", None)
    return new_entry(actor, method, msgspec.json.decode(encode(facts)), thread_id=thread_id)


def new_entry(
    actor: str | None, action: str, facts: object, *, thread_id: str | None = None
) -> AuditEntry:
    return AuditEntry(
        new_id(),
        at_us=time.time_ns() // 1000,
        actor=actor,
        action=action[:_LONGEST_TEXT],
        thread_id=thread_id and thread_id[:_LONGEST_TEXT],
        outcome="ok",
        detail=msgspec.json.encode(_detail(facts)),
    )


class Audit:
    """Records users' requests and answers, and hears what the agents of their threads do."""

    def __init__(self, log: SideLog, threads: Threads, limits: Limits) -> None:
        self.record = log.append
        self.save = log.save
        self._threads = threads
        self._limits = limits
        self._day = 0
        self._taken = Counter[str | None]()
        """The bytes that each user's requests have added on that day."""

    def start(self, workers: Supervisor) -> None:
        Periodic("prune the audit trail", self.prune, _PRUNE_SECONDS, owner=workers)

    async def prune(self) -> None:
        oldest = time.time() - self._limits.user_audit_days * _DAY_SECONDS
        await audit.prune(self._threads.store.database, int(max(0, oldest) * 1e6))

    def record_request(self, entry: AuditEntry) -> bool:
        """False if its user has filled their share for today. No old entry ever makes room."""
        if (day := entry.at_us // (_DAY_SECONDS * 10**6)) != self._day:
            self._day = day
            self._taken.clear()
        if self._taken[entry.actor] >= self._limits.user_audit_bytes:
            return False
        self._taken[entry.actor] += _ROW_BYTES + len(entry.detail) + len(entry.thread_id or "")
        self.record(entry)
        if self._taken[entry.actor] >= self._limits.user_audit_bytes:
            self.record(new_entry(entry.actor, "audit share filled", {}))
        return True

    def answered(self, name: str, method: str, params: Json, result: bytes) -> None:
        try:
            answer = msgspec.json.decode(result)
        except msgspec.DecodeError:
            answer = None
        facts = params | {"result": answer}
        self._record_in_turn(new_entry(name, method, facts, thread_id=facts.get("threadId")))

    def answered_request(self, name: str, request: OpenRequest, result: bytes) -> None:
        asked = msgspec.json.decode(request.frame)
        self.answered(name, asked["method"], asked["params"], result)

    def deliver(self, method: str, frame: bytes) -> None:
        """Record an action as it starts, so that a crash hides none, and then how it ended."""
        if method not in (ItemStarted.method, ItemCompleted.method):
            return
        if not _ACTIONS.search(frame, 0, _HEAD_BYTES):
            return
        event = msgspec.json.decode(frame, type=_Frame).params
        item = event.item
        thread = self._threads.loaded.get(event.thread_id)
        owner = thread.record.owner if thread else None
        entry = new_entry(owner, item["type"], item, thread_id=event.thread_id)
        # By all that is recorded of it, so that a call with a repeated id cannot replace another.
        key = hashlib.sha256(event.turn_id.encode() + entry.detail).hexdigest()[:32]
        self._record_in_turn(replace(entry, id=key, outcome=item["status"]))

    def _record_in_turn(self, entry: AuditEntry) -> None:
        """Put an entry in its thread's log, which is saved before a call takes effect."""
        thread = self._threads.loaded.get(entry.thread_id or "")
        if thread and thread.turn and not (thread.ephemeral or thread.log.is_sealed):
            thread.log.append(entry)
        else:
            self.record(entry)

    def deliver_deltas(self, deltas: Deltas) -> None:
        pass

    def ask(self, request: OpenRequest) -> None:
        pass


def _detail(facts: Any) -> Any:
    if isinstance(facts, list | tuple):
        return [_detail(each) for each in facts[:_LONGEST_LIST] if isinstance(each, dict)]
    if not isinstance(facts, dict):
        return {}
    given = {name: value for name, value in facts.items() if value is not None}
    kept = {name: _value(value) for name, value in given.items() if name in _KEPT}
    return kept | {name: _detail(given[name]) for name in _HOLDERS if name in given}


def _value(value: object) -> object:
    if isinstance(value, bool) or (isinstance(value, int) and abs(value) < 1 << 53):
        return value
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return redact(text[:_LONGEST_TEXT], ())
