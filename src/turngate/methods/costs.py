"""`turngate/cost/read`: what threads and turns have cost."""

from msgspec.structs import replace

from turngate.methods.request import Request
from turngate.protocol.costs import CostParams, CostReport
from turngate.protocol.errors import RpcError
from turngate.rpc.registry import Registry
from turngate.services import Services

family = Registry()


@family.method("turngate/cost/read", access="owner")
async def read_cost(request: Request, params: CostParams) -> CostReport:
    if request.user and not request.user.admin:
        params = replace(params, user=request.user.name)
    return await cost_report(request.services, params)


async def cost_report(services: Services, params: CostParams) -> CostReport:
    report = await services.costs.read(params)
    thread_id = params.thread_id
    turn_id = params.turn_id
    if thread_id is not None and not report.total.requests:  # a mistyped id must not read as free
        reader = await services.threads.reader(thread_id, "thread not found:")
        if turn_id is not None and not await reader.store.turn_range(thread_id, turn_id):
            raise RpcError(f"thread {thread_id} has no turn {turn_id}", "turnNotFound")
    return report
