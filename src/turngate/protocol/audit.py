"""`turngate/audit/list`: who ran, approved and changed what on a team's server."""

from msgspec import Raw

from turngate.protocol.wire import PageParams, Wire


class AuditListParams(PageParams, kw_only=True):
    user: str | None = None
    thread_id: str | None = None


class AuditView(Wire):
    at_ms: int
    user: str | None
    """None: the server's own user."""
    action: str
    thread_id: str | None
    outcome: str
    detail: Raw


class AuditPage(Wire):
    data: list[AuditView]
    next_cursor: str | None
