"""The methods behind the library's `Client.run`."""

from turngate.core.threads import on_thread
from turngate.methods.request import Request
from turngate.protocol import runs as wire
from turngate.rpc.registry import Registry

family = Registry()


@family.method(wire.START, access="owner", scope=on_thread)
async def start(request: Request, params: wire.RunStartParams) -> wire.RunState:
    return await request.services.runs.start(params)


@family.method(wire.READ, access="owner", scope=on_thread)
async def read(request: Request, params: wire.RunParams) -> wire.RunState:
    return await request.services.runs.read(params.thread_id, params.key)


@family.method(wire.STOP, access="owner", scope=on_thread)
async def stop(request: Request, params: wire.RunStopParams) -> wire.RunState:
    runs = request.services.runs
    return await runs.stop(params.thread_id, params.key, timed_out=params.timed_out)
