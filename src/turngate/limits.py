"""The server's bounds on size and time."""

import msgspec

MIB = 1 << 20
SMALL_MESSAGE_BYTES = 16 << 10
"""A request up to this size is never refused for the size of other clients' requests."""
MODEL_TEXT_CHARS = 8 * MIB
"""In a message or a call of the model's. It is about two million tokens: none writes as much."""


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The bounds on what clients may send and hold, and the time that a shutdown may take.

    Pass one as `AppServer(limits=...)`. docs/limits.md says what happens past each bound.
    """

    message_bytes: int = 32 * MIB
    message_depth: int = 128
    message_values: int = 500_000
    reply_bytes: int = 48 * MIB
    backlog_bytes: int = 64 * MIB
    total_backlog_bytes: int = 256 * MIB
    image_bytes: int = 96 * MIB
    pending_requests: int = 8192
    pending_bytes: int = 128 * MIB
    total_pending_bytes: int = 256 * MIB
    connections: int = 1024
    recoveries_at_once: int = 20

    user_audit_bytes: int = 32 * MIB
    user_audit_days: int = 400
    user_connections: int = 32
    user_image_bytes: int = 48 * MIB
    user_messages_per_second: float = 100
    user_pending_requests: int = 256
    user_pending_bytes: int = 64 * MIB
    user_processes: int = 64
    user_subagents: int = 16
    user_tasks: int = 2048
    user_threads: int = 128
    user_turns: int = 8

    drain_seconds: float = 30
    turn_grace_seconds: float = 15
    background_seconds: float = 10
    thread_close_seconds: float = 10
    flush_seconds: float = 1
    shutdown_seconds: float = 25
    lease_seconds: float = 10
