"""Stored records as clients see them."""

from collections.abc import Iterable

from msgspec import UNSET
from msgspec.structs import replace

from turngate.protocol import threads as wire
from turngate.protocol.goals import GoalView
from turngate.protocol.items import encoded_item
from turngate.protocol.turns import ItemsView, TurnView
from turngate.protocol.wire import Json
from turngate.store.agendas import Goal
from turngate.store.records import SPAWNED, ItemRecord, ThreadRecord, TurnRecord
from turngate.threads.clipped import clip
from turngate.threads.markers import Markers
from turngate.threads.thread import Thread
from turngate.version import PROTOCOL_VERSION

PREVIEW_CHARS = 1000
_LONGEST_TEXT_CHARS = 8000
"""No label or error may make a thread, or a list of threads, too large to send."""
NOT_LOADED = wire.ThreadStatus("notLoaded")


def thread_view(
    record: ThreadRecord, loaded: Thread | None, markers: Markers, *, turns: Iterable[TurnView] = ()
) -> wire.ThreadView:
    ephemeral = bool(loaded and loaded.ephemeral)
    spawn = record.spawn
    return wire.ThreadView(
        id=record.id,
        session_id=record.root_id,
        forked_from_id=record.forked_from_id,
        name=record.name,
        preview=record.preview,
        status=loaded.status if loaded else NOT_LOADED,
        ephemeral=ephemeral,
        path=None if ephemeral else markers.path(record.id),
        history_mode=record.history_mode,
        cwd=record.cwd,
        model=_short(record.model),
        model_provider=record.provider,
        reasoning_effort=record.effort,
        created_at=record.created_ms // 1000,
        updated_at=record.updated_ms // 1000,
        recency_at=record.recency_ms // 1000,
        source=_source(record),
        thread_source=record.thread_source and _short(record.thread_source),
        originator=record.originator and _short(record.originator),
        git_info=record.git_info,
        cli_version=PROTOCOL_VERSION,
        turns=list(turns),
        project_id=None,
        metadata=record.metadata,
        user=record.owner or UNSET,
        parent_thread_id=spawn.parent_id if spawn else None,
        agent_nickname=spawn.nickname if spawn else None,
        agent_role=spawn.role if spawn else None,
        can_accept_direct_input=True if loaded else None,
    )


def _source(record: ThreadRecord) -> str | Json:
    if not (spawn := record.spawn):  # a sub-agent may have lost it to a damaged store
        return "unknown" if record.source == SPAWNED else record.source
    origin = {
        "parent_thread_id": spawn.parent_id,
        "depth": spawn.depth,
        "agent_nickname": spawn.nickname,
        "agent_role": spawn.role,
    }
    return {"subAgent": {"thread_spawn": origin}}


def turn_view(
    record: TurnRecord, items: Iterable[ItemRecord] = (), view: ItemsView = "notLoaded"
) -> TurnView:
    ended = record.completed_ms
    return TurnView(
        id=record.id,
        status=record.status,
        items=[encoded_item(item.body) for item in items],
        items_view=view,
        error=record.error and replace(record.error, message=_short(record.error.message)),
        started_at=record.started_ms // 1000,
        completed_at=ended and ended // 1000,
        duration_ms=ended and ended - record.started_ms,
        end_reason=record.end_reason or UNSET,
    )


def goal_view(thread_id: str, goal: Goal) -> GoalView:
    return GoalView(
        thread_id=thread_id,
        objective=goal.objective,
        status=goal.status,
        status_reason=goal.reason and _short(goal.reason),
        token_budget=goal.token_budget,
        tokens_used=goal.tokens_used,
        time_used_seconds=goal.used_ms // 1000,
        created_at=goal.created_ms // 1000,
        updated_at=goal.updated_ms // 1000,
    )


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT_CHARS else clip(text, _LONGEST_TEXT_CHARS)
