from tests.support.mcp_clients import ELICITATION, outputs, ready_thread
from tests.support.mcp_web import WebServer
from turngate.testing import call, say

LIST, READ = "list_mcp_resources", "read_mcp_resource"


async def test_the_model_lists_and_reads_resources(user, model, configure, stub):
    configure(stub=stub())
    model.reply(call(LIST, server="stub"))
    model.reply(call(READ, server="stub", uri="stub://memo"))
    model.reply(call(READ, server="stub", uri="stub://none"))
    model.reply(say("done"))
    await user.turn(await ready_thread(user), "go")
    listing, memo, missing = outputs(model)
    assert ('"uri":"stub://memo"' in listing, "no such thing" in missing) == (True, True)
    assert memo == "[resource stub://memo]\na memo"
    shown = [(item["server"], item["tool"], item["status"]) for item in user.items("mcpToolCall")]
    assert shown == [
        ("stub", LIST, "completed"),
        ("stub", READ, "completed"),
        ("stub", READ, "failed"),
    ]


async def test_a_mistaken_call_is_explained(user, model, configure, stub):
    configure(stub=stub(), closed=stub(enabled_tools=["pid"], required=True))
    model.reply(call(READ, server="closed", uri="stub://memo"), call(READ, server="stub"))
    model.reply(say("done"))
    await user.turn(await ready_thread(user), "go")
    closed, incomplete = outputs(model)
    assert ("choose from stub" in closed, "`uri`" in incomplete) == (True, True)
    assert stub.seen("resources/read") == []


async def test_no_such_tool_is_offered_without_resources(user, model, configure):
    async with WebServer() as web:
        configure(web={"url": web.url})
        model.reply(say("done"))
        await user.turn(await ready_thread(user, "web"), "go")
    assert {LIST, READ, "mcp__web__echo"} & set(model.requests[0].tools) == {"mcp__web__echo"}


async def test_the_mode_prompt_covers_resources(user, model, configure, stub):
    configure(stub=stub(default_tools_approval_mode="prompt"))
    model.reply(call(READ, server="stub", uri="stub://memo"))
    model.reply(say("done"))
    turn = await user.start_turn(await ready_thread(user), "go")
    user.answer(await user.message(ELICITATION), action="decline")
    await user.turn_end(turn)
    assert [item["status"] for item in user.items("mcpToolCall")] == ["failed"]
    assert stub.seen("resources/read") == []
