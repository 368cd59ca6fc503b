"""Tokens that a client lends: where they go, and how they are renewed."""

import asyncio

import jwt
import pytest
from aiohttp import web

from tests.providers.exchange import custom, serving, sse
from tests.support.client import DirectClient
from turngate import RpcError
from turngate.auth.account import NoCredentialError
from turngate.auth.chatgpt import ChatgptTokens
from turngate.protocol.account import Tokens

REFRESH = "account/chatgptAuthTokens/refresh"


def token(serial):
    claims = {"email": "ada@example.com", "jti": str(serial)}
    claims["https://api.openai.com/auth"] = {"chatgpt_plan_type": "pro", "chatgpt_user_id": "u1"}
    return jwt.encode(claims, "k" * 32)


async def log_in(client):
    params = {"accessToken": token(1), "chatgptAccountId": "team"}
    await client.call("account/login/start", type="chatgptAuthTokens", **params)


class Backend:
    def __init__(self):
        self.accepted, self.posts = token(1), []

    async def __call__(self, request):
        if request.path == "/codex/models":
            return web.json_response({"models": [{"slug": "plan-model", "visibility": "list"}]})
        sent = request.headers["authorization"].removeprefix("Bearer ")
        self.posts.append((request.path, request.headers["chatgpt-account-id"], sent))
        if sent != self.accepted:
            return web.json_response({"error": {"message": f"{sent} expired"}}, status=401)
        text = {"type": "output_text", "text": "Hello"}
        output = [{"type": "message", "id": "m", "role": "assistant", "content": [text]}]
        body = sse({"type": "response.completed", "response": {"id": "r", "output": output}})
        return web.Response(body=body, content_type="text/event-stream")


@pytest.fixture
async def backend():
    async with serving(backend := Backend()) as backend.url:
        yield backend


@pytest.fixture
async def user(backend, start_app, connect, model):
    config = {"chatgpt_base_url": backend.url, "openai_base_url": model.url}
    await log_in(client := await connect(await start_app(config=config)))
    return client


async def test_tokens_go_to_the_backend_and_never_to_disk(user, backend, model, home):
    account = (await user.call("account/read"))["account"]
    assert account == {"type": "chatgpt", "email": "ada@example.com", "planType": "pro"}
    assert (await user.turn(await user.start_thread(), "hi"))["status"] == "completed"
    assert (backend.posts, model.requests) == ([("/codex/responses", "team", token(1))], [])
    assert "plan-model" in [each["id"] for each in (await user.call("model/list"))["data"]]
    await user.app.__aexit__()
    files = [each for each in home.rglob("*") if each.is_file()]
    assert not any(token(1).encode() in each.read_bytes() for each in files)


@pytest.mark.parametrize("own_provider", [False, True])
async def test_tokens_go_to_no_other_address(start_app, connect, model, own_provider):
    relay = custom(model.url, requires_openai_auth=True) | {"model": "m"}
    config = relay if own_provider else {"openai_base_url": model.url}
    await log_in(user := await connect(await start_app(config=config)))
    turn = await user.turn(await user.start_thread(), "hi")
    assert ("chatgpt_base_url" in turn["error"]["message"], model.requests) == (True, [])


async def test_refused_turns_share_one_refresh_which_changes_no_account(user, backend):
    backend.accepted, signals = token(2), []
    user.app._services.credentials.on_change.append(lambda: signals.append(None))
    turns = [await user.start_turn(await user.start_thread(), "hi") for _ in range(3)]
    user.answer(await user.message(REFRESH), accessToken=token(2), chatgptAccountId="team")
    assert {(await user.turn_end(turn))["status"] for turn in turns} == {"completed"}
    assert user.seen(REFRESH) == [{"reason": "unauthorized", "previousAccountId": "team"}]
    assert signals == []


async def test_a_request_is_tried_again_only_once(user, backend):
    backend.accepted = None
    turn = await user.start_turn(await user.start_thread(), "hi")
    user.answer(await user.message(REFRESH), accessToken=token(2), chatgptAccountId="team")
    assert (await user.turn_end(turn))["error"]["message"] == "[redacted] expired"
    assert [sent for *_, sent in backend.posts] == [token(1), token(2)]


@pytest.mark.looptime
async def test_a_silent_client_costs_all_waiters_ten_seconds_together(app, schema):
    client, loop = DirectClient(schema, app), asyncio.get_running_loop()

    def ask(request):
        client.connection.ask(open_request := app._services.request_ids.open(request))
        return open_request

    await (tokens := ChatgptTokens(ask, None)).accept(Tokens(token(1), "team"))
    started, waiters = loop.time(), [tokens.refresh(token(1)) for _ in range(3)]
    errors = await asyncio.gather(*waiters, return_exceptions=True)
    assert loop.time() - started == pytest.approx(10)
    assert all("within 10 s" in str(error) for error in errors)
    assert len(client.seen(REFRESH)) == 1


async def test_a_client_that_has_left_is_not_waited_for(user):
    user.close()
    with pytest.raises(NoCredentialError, match="has left"):
        await (await user.app._services.credentials.current()).refresh(token(1))


async def test_a_forced_workspace_is_honoured(user, home):
    (home / "config.toml").write_text('forced_chatgpt_workspace_id = "other"')
    with pytest.raises(RpcError, match="forced_chatgpt_workspace_id"):
        await log_in(user)
