"""`turngate/status`, which answers even when a connection's queue is full or its gate is closed."""

from turngate.methods.request import Request
from turngate.protocol.handshake import STATUS
from turngate.protocol.status import Status
from turngate.protocol.wire import Params
from turngate.rpc.registry import Registry, Reserve
from turngate.status.snapshot import snapshot

STATUS_REQUESTS = 4
family = Registry()


@family.method(STATUS, reserve=Reserve("statusRequests", STATUS_REQUESTS))
async def status(request: Request, params: Params) -> Status:
    return await snapshot(request.services)
