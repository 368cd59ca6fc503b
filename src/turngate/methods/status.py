"""`turngate/status`."""

from turngate.methods.services import Call
from turngate.protocol.status import Status
from turngate.protocol.wire import Params
from turngate.rpc.call import STATUS
from turngate.rpc.registry import Registry
from turngate.status.snapshot import snapshot

family = Registry()


@family.method(STATUS)
async def status(call: Call, params: Params) -> Status:
    return await snapshot(call.services)
