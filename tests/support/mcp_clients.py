"""What a client does with MCP servers, in short."""

from turngate.providers.history import ToolOutput, text_of

STATUS, ELICITATION = "mcpServer/startupStatus/updated", "mcpServer/elicitation/request"


def request(client, thread, tool, server="stub", **arguments):
    params = {"threadId": thread, "server": server, "tool": tool, "arguments": arguments}
    return client.request("mcpServer/tool/call", **params)


async def said(reply):
    reply = await reply
    assert "result" in reply, reply
    return reply["result"]["content"][0]["text"]


async def failure(reply):
    return (await reply)["error"]["message"]


async def pid(client, thread, server="stub"):
    return int(await said(request(client, thread, "pid", server)))


async def ready_thread(client, name="stub", **params):
    thread = await client.start_thread(**params)
    news = await client.until(
        lambda message: (
            message.get("method") == STATUS
            and {"threadId": thread, "name": name}.items() <= message["params"].items()
            and message["params"]["status"] != "starting"
        )
    )
    assert news["params"]["status"] == "ready", news
    return thread


async def listed(client, **params):
    page = await client.call("mcpServerStatus/list", **params)
    return {server["name"]: server for server in page["data"]}


async def live_connections(client):
    gauges = (await client.call("server/diagnostics"))["gauges"]
    return next(each["value"] for each in gauges if each["name"] == "mcp.connections.live")


def outputs(model):
    history = model.requests[-1].history
    return [text_of(each.content) for each in history if isinstance(each, ToolOutput)]
