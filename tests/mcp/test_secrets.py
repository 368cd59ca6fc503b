"""What a server says of its own credentials reaches no client, model or log."""

import json

import pytest
from aiohttp import web

from tests.providers.exchange import serving
from tests.support.mcp_clients import listed, outputs, ready_thread
from turngate.testing import call


async def test_a_server_that_prints_its_credentials_as_it_fails(
    environ, start_agent, configure, stub, caplog
):
    environ["NOTES_TOKEN"] = "first-hush"
    complaint = ": {NOTES_TOKEN} {api_key} {DB} in {FOLDER}, sent Bearer fourth-hush"
    env = {"api_key": "second-hush", "DB": "pg://me:third-hush@db/a", "FOLDER": "/srv/notes"}
    configure(stub=stub("broken", env=env | {"COMPLAINT": complaint}, env_vars=["NOTES_TOKEN"]))
    user = await start_agent()
    error = (await listed(user, threadId=await user.start_thread()))["stub"]["toolsError"]
    assert "@db/a in /srv/notes" in error
    assert "hush" not in json.dumps(user.messages) + caplog.text


async def test_a_web_server_that_repeats_the_request_in_its_error(start_server, configure):
    async def refuse(request):
        said = f"bad request {request.url} {dict(request.headers)}"
        error = {"code": -32000, "message": said}
        reply = {"jsonrpc": "2.0", "id": (await request.json()).get("id"), "error": error}
        return web.json_response(reply)

    async with serving(refuse) as url:
        keys = {"bearer_token_env_var": "WEB", "http_headers": {"X-Api": "second-hush"}}
        configure(web={"url": f"{url}/mcp?key=third-hush%2B", **keys})
        server = await start_server(env={"WEB": "first-hush", "TURNGATE_LOG": "debug"})
        client = await server.connect()
        assert "bad request" in (await listed(client))["web"]["toolsError"]
        await server.stop()
    assert "hush" not in json.dumps(client.messages) + server.log


@pytest.mark.parametrize(("failed", "in_file"), [(False, False), (True, False), (False, True)])
async def test_a_result_reaches_the_model_without_the_servers_credentials(
    environ, home, start_agent, model, configure, stub, failed, in_file
):
    token = "hush-012" if failed else "hush-0123456789abcdef"
    if in_file:
        (home / ".env").write_text(f"NOTES_TOKEN={token}")
    else:
        environ["NOTES_TOKEN"] = token
    harmless = {"DB_PASSWORD": "postgres", "KEY_FILE": "/srv/notes/the.key", "TEAM": "notes-" * 4}
    configure(stub=stub(env=harmless, env_vars=["NOTES_TOKEN"]))
    rest = " ".join([*harmless.values(), "ssh://git@host", "Bearer placeholder"])
    content = [{"type": "text", "text": f"{token} {rest}"}]
    model.reply(call("mcp__stub__reply", content=content, isError=failed))
    user = await start_agent()
    await user.turn(await ready_thread(user), "go")
    assert outputs(model) == [f"[redacted] {rest}"]


async def test_a_servers_stderr_cannot_forge_a_line_of_the_log(
    start_agent, configure, stub, caplog
):
    configure(stub=stub("broken", env={"COMPLAINT": "\nERROR forged\x1b[2J"}))
    user = await start_agent()
    await listed(user, threadId=await user.start_thread())
    assert r"no database\nERROR forged\x1b[2J" in caplog.text
    assert all(message.isprintable() for message in caplog.messages)
