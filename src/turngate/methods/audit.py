"""The audit trail, for admins."""

import re

from msgspec import Raw

from turngate.methods.request import Request
from turngate.protocol.audit import AuditListParams, AuditPage, AuditView
from turngate.protocol.errors import invalid_cursor
from turngate.rpc.registry import Registry
from turngate.services import Services
from turngate.store import audit
from turngate.threads.reader import page_size

family = Registry()


@family.method("turngate/audit/list")
async def list_entries(request: Request, params: AuditListParams) -> AuditPage:
    return await audit_page(request.services, params)


async def audit_page(services: Services, params: AuditListParams) -> AuditPage:
    """One page of the trail, newest first."""
    before = None
    if params.cursor is not None:
        if not (parsed := re.fullmatch(r"([0-9]{1,18})\.(.+)", params.cursor)):
            raise invalid_cursor(params.cursor)
        before = int(parsed[1]), parsed[2]
    size = page_size(params.limit)
    await services.audit.save()
    found = await audit.entries(
        services.store.database,
        actor=params.user,
        thread_id=params.thread_id,
        before=before,
        limit=size + 1,
    )
    views = [
        AuditView(
            each.at_us // 1000,
            each.actor,
            each.action,
            each.thread_id,
            each.outcome,
            Raw(each.detail),
        )
        for each in found[:size]
    ]
    if len(found) <= size:
        return AuditPage(views, None)
    return AuditPage(views, f"{found[size - 1].at_us}.{found[size - 1].id}")
