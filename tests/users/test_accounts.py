"""`turngate user`, tokens, and real servers and nodes that serve users."""

import asyncio
import json
import time

import aiohttp
import jwt
import pytest

from tests.library.test_asgi import STATUS, Peer
from turngate import Principal
from turngate.cli.main import parse
from turngate.cli.process import UsageError
from turngate.server.app import services_of
from turngate.testing import pause, say, usage
from turngate.transports.tokens import SignedTokens
from turngate.users.tokens import SubjectTokens

SECRET = "s" * 32


@pytest.fixture
def turngate(environ, monkeypatch, capfd):
    """Runs a command in this process, and gives its stdout."""
    for name, value in environ.items():
        monkeypatch.setenv(name, value)

    async def run(*words):
        capfd.readouterr()
        arguments = parse(list(map(str, words)))
        assert await arguments.run(arguments) == 0
        return capfd.readouterr().out

    return run


def bearer(token):
    return {"Authorization": f"Bearer {token.strip()}"}


async def assert_refused(server, token):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await server.connect(bearer(token))


async def test_a_token_is_shown_once_and_a_name_never_becomes_anothers(turngate, home):
    token = await turngate("user", "add", "alice", "--budget-usd", "2.50")
    assert (token.count("\n"), len(token.split())) == (1, 1)
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert token.strip().encode() not in stored
    await turngate("user", "add", "root", "--admin")
    await turngate("user", "add", "bob")
    await turngate("user", "remove", "bob")
    await turngate("user", "set", "root", "--budget-usd", "9")
    assert [line.split() for line in (await turngate("user", "list")).splitlines()[1:]] == [
        ["alice", "user", "2.5", "0.0000"],
        ["bob", "removed", "none", "0.0000"],
        ["root", "admin", "9", "0.0000"],
    ]
    for action, name, words in (
        ("add", "alice", "a user already"),
        ("add", "bob", "user restore bob"),
        ("rotate", "bob", "was removed"),
        ("remove", "carol", "no user carol"),
    ):
        with pytest.raises(UsageError, match=words):
            await turngate("user", action, name)
    assert await turngate("user", "restore", "bob")
    newest, _ = (await turngate("user", "audit", "--limit", "2")).splitlines()
    assert "(server)  user restore  ok" in newest


async def test_a_reset_lets_a_user_work_again_whose_encryption_key_is_lost(turngate, team, home):
    edit = {"keyPath": "model_verbosity", "value": "low", "mergeStrategy": "replace"}
    await team.alice.call("config/value/write", **edit)
    for key in (home / "turngate/keys").iterdir():
        key.unlink()
    await team.bob.call("config/value/write", **edit)
    assert "turngate user reset alice" in (await team.alice.error("thread/start"))["message"]

    assert await turngate("user", "reset", "alice") == ""
    assert await team.alice.start_thread()
    assert (await team.bob.call("config/read"))["config"]["model_verbosity"] == "low"
    await turngate("user", "remove", "bob")
    await turngate("user", "reset", "bob")
    assert "removed" in await turngate("user", "list")


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "-a", "a b", "a:b", "a\n", "é", "a" * 129])
def test_a_name_that_is_no_plain_folders_is_refused(name):
    with pytest.raises(ValueError, match="no user name"):
        Principal(name)


async def test_no_users_folder_can_be_the_servers_own(start_app, home):
    with pytest.raises(OSError, match="choose a folder"):
        await start_app(workspaces=home.parent.parent)


async def test_a_signed_token_is_the_user_in_its_sub_with_the_rights_on_record(turngate, team):
    tokens = SubjectTokens(services_of(team.app).team, SignedTokens(SECRET))
    await turngate("user", "remove", "bob")

    async def identify(secret=SECRET, **claims):
        return await tokens.identify(jwt.encode({"exp": 2**40, **claims}, secret))

    assert await identify(sub="auth0|7", admin=True) == Principal("auth0|7")
    assert (team.alice.folder.parent / "auth0|7").is_dir()
    assert await identify(sub="admin") == Principal("admin", admin=True)
    for claims in ({}, {"sub": 7}, {"sub": "../x"}, {"sub": "bob"}):
        assert await identify(**claims) is False
    assert await identify("t" * 32, sub="alice") is False


async def test_a_web_application_names_its_users_and_a_removal_shuts_them_out(turngate, team):
    async def authenticate(scope):
        return Principal("carol")

    peer = Peer(endpoint := team.app.asgi(authenticate))
    assert (await peer.sent.get())["type"] == "websocket.accept"
    await peer.sent.get()
    peer.incoming.put_nowait({"type": "websocket.receive", "text": json.dumps(STATUS)})
    assert "adminsOnly" in (await peer.sent.get())["text"]
    await turngate("user", "remove", "carol")
    await services_of(team.app).team.follow()
    assert (await peer.until_closed())["code"] == 1008
    assert await Peer(endpoint).until_closed() == {"type": "websocket.close"}


async def test_a_copy_to_postgres_keeps_users_owners_and_charges(
    turngate, start_team, home, database
):
    team = await start_team({"costs.prices.scripted.scripted-model": {"input": 1e5, "output": 0}})
    await team.alice.turn(thread := await team.alice.start_thread(), "ten tokens")
    await team.app.__aexit__()
    await turngate("store", "copy", home / "turngate", database.url)
    await turngate("user", "remove", "bob")
    await turngate("store", "copy", home / "turngate", database.url)
    for words in (("user", "list"), ("user", "audit"), ("cost", "--by", "user")):
        assert await turngate(*words, "--store", database.url) == await turngate(*words)
    assert "1.0000" in await turngate("user", "list")
    assert await database.fetch("SELECT * FROM thread_owners") == [(thread, "alice")]


async def test_on_two_nodes_users_keep_to_their_own_and_lose_their_access_at_once(
    turngate, database, model, scripted_home, start_server, tmp_path
):
    store = "--store", database.url
    (secret := tmp_path / "secret").write_text(SECRET)
    flags = ["--ws-auth", "users", "--workspaces", str(tmp_path / "team"), *store]
    with pytest.raises(UsageError, match="--ws-shared-secret-file"):
        await turngate("app-server", "--listen", "ws://127.0.0.1:0", *flags)
    flags += ["--ws-shared-secret-file", str(secret), "--user-limit", "messages-per-second=200"]
    flags += ["-c", "costs.prices.scripted.scripted-model={input=1000000,output=0}"]
    one, two = await asyncio.gather(start_server("ws", *flags), start_server("ws", *flags))
    hers = await turngate("user", "add", "alice", "--budget-usd", "3", *store)
    his = await turngate("user", "add", "bob", *store)
    await assert_refused(one, "tg_unknown")
    alice, far_alice = [await node.connect(bearer(hers)) for node in (one, two)]
    bob = await two.connect(bearer(his))

    thread = await alice.start_thread()
    model.reply(say("ok"), usage(input=3))
    await far_alice.call("thread/resume", threadId=thread)
    await far_alice.turn(thread, "through the other node")
    turn = await far_alice.turn(await far_alice.start_thread(), "past the budget")
    assert "You have spent $3" in turn["error"]["message"]
    assert (await bob.error("thread/resume", threadId=thread))["data"]["reason"] == "threadNotFound"
    fork = (await far_alice.call("thread/fork", threadId=thread, ephemeral=True))["thread"]["id"]
    await far_alice.call("thread/read", threadId=fork)
    await bob.error("thread/read", threadId=fork)

    model.reply(pause(asyncio.Event()))
    his_thread = await bob.start_thread()
    await bob.start_turn(his_thread, "without end")
    await model.request(1)
    await far_alice.call("thread/list")
    assert his_thread not in str(far_alice.messages)
    assert "alice" in await turngate("cost", "--by", "user", *store)
    trail = await turngate("user", "audit", "alice", "--thread", thread, *store)
    assert trail.count("turn/start") == 1

    naming = {"threadId": thread, "name": "a name"}
    began = time.monotonic()
    await asyncio.gather(*(alice.request("thread/name/set", **naming) for _ in range(60)))
    assert time.monotonic() - began > 0.4  # each counts as ten, and the burst is 400

    new = await turngate("user", "rotate", "alice", *store)
    await turngate("user", "remove", "bob", *store)
    async with asyncio.timeout(5):
        await asyncio.gather(alice.gone(), far_alice.gone(), bob.gone())
        ended = "SELECT 1 FROM turns WHERE thread_id = $1 AND status = 'interrupted'"
        await database.until(ended, his_thread)
    assert bob.goodbye[0] == 1008
    for token in (hers, his):
        await assert_refused(two, token)
    await (await two.connect(bearer(new))).call("thread/read", threadId=thread)
