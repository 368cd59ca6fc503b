import asyncio

import aiohttp
import pytest

from turngate import Limits, NodeLink, RpcError, ToolCall, events
from turngate.testing import call, pause, say

LINK = NodeLink(listen="ws://127.0.0.1:0", secret="between the nodes")


async def refund(call: ToolCall) -> str:
    return "refunded"


async def accept(method, params):
    return {"decision": "accept"}


async def readiness(endpoint):
    sent = asyncio.Queue()
    await endpoint({"type": "http", "path": "/agent/readyz"}, None, sent.put)
    return sent.get_nowait()["status"]


async def test_any_node_serves_any_thread_also_while_its_owner_stops(start_app, model, database):
    options = {"store": database.url, "node_link": LINK, "limits": Limits(turn_grace_seconds=20)}
    owner, other = [await start_app(config=model.config(), **options) for _ in range(2)]
    for node in (owner, other):
        node.tool(approval=True, default=False)(refund)
    endpoint = owner.asgi(accept)
    async with owner.connect() as opener:
        thread = await opener.start_thread(metadata={"order": 7})
    await other.set_tools(thread, ["refund"])
    async with other.connect(on_request=accept) as client:
        assert [each.id for each in await client.list_threads(metadata={"order": 7})] == [thread]
        with pytest.raises(RpcError, match="only the host"):
            await client.call("turngate/node/setTools", {"threadId": thread, "names": []})
        async with aiohttp.ClientSession() as session:
            with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
                await session.ws_connect(owner._services.node.address)

        model.reply(call("refund"))
        model.reply(say("Almost"), pause(go_on := asyncio.Event()), say("Done."))
        async for event in client.stream(thread, "go"):
            if isinstance(event, events.AgentMessageDelta) and event.delta == "Almost":
                assert await readiness(endpoint) == 200
                stopping = asyncio.ensure_future(owner.__aexit__())
                await asyncio.sleep(0)
                assert await readiness(endpoint) == 503
                go_on.set()
        assert (event.turn.status, "refunded" in str(model.requests[1].outputs)) == (
            "completed",
            True,
        )
        await stopping
        after = [event async for event in client.stream(thread, "again")]
    assert (after[-1].turn.status, "refund" in model.requests[-1].tools) == ("completed", True)
