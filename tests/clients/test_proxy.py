"""The proxy, with real clients. Each test has a network of its own, and starts every server in it.

Starting such a test is slow, so each covers a whole sitting.
"""

import asyncio
import base64
import contextlib
import io
import re
import socket
import ssl
import subprocess
import sys
import zipfile

import pytest
from aiohttp import web

from tests.hooks.hooking import prints, trust, write_hooks
from tests.support.programs import require
from tests.support.tap import SocketTap
from tests.support.terminal_ui import TerminalUi
from turngate.providers.history import text_of
from turngate.testing import call, pause, say

offline = pytest.mark.offline("bwrap", "curl")
ASKS = "item/commandExecution/requestApproval"
SITE = "127.0.0.2"
WHEEL = "tiny-1.0-py3-none-any.whl"
ASKING = {"sandbox": "workspace-write", "approvalPolicy": "on-request"}
NEVER = ASKING | {"approvalPolicy": "never"}


def wheel():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "")
        facts = "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"
        archive.writestr("tiny-1.0.dist-info/METADATA", facts)
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    return packed.getvalue()


@pytest.fixture
def lookups(monkeypatch, environ):
    """The names looked up so far. `*.test` leads to SITE, but `inner.test` to another address."""
    del environ["https_proxy"]
    real = socket.getaddrinfo

    def look_up(host, *rest, **options):
        if str(host).endswith(".test"):
            names.append(host)
            host = "127.0.0.3" if host == "inner.test" else SITE
        return real(host, *rest, **options)

    names = []
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names


@pytest.fixture
def rules(home):
    """The user's rules file, which lists the site's address. That allows none of its names."""
    (home / "rules").mkdir()
    (path := home / "rules/default.rules").write_text(rule(SITE, "allow"))
    return path


def rule(host, decision):
    return f'network_rule(host="{host}", protocol="http", decision="{decision}")\n'


@pytest.fixture
async def site(lookups, rules):
    """A package index and an echo, on ports 80 and 81. It gives the requests so far."""

    async def answer(request):
        requests.append(request)
        if request.path == "/simple/tiny/":
            link = f'<a href="http://files.test/{WHEEL}">{WHEEL}</a>'
            return web.Response(text=link, content_type="text/html")
        if request.path.endswith(".whl"):
            return web.Response(body=wheel())
        return web.Response(body=await request.content.read() or f"<{request.host}>".encode())

    requests = []
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    for host, port in (SITE, 80), (SITE, 81), ("127.0.0.3", 80):
        await web.TCPSite(runner, host, port).start()
    yield requests
    await runner.cleanup()


@pytest.fixture
def run(model):
    """Runs a command in a turn, gives its questions these answers, and returns the model's view."""

    async def run(user, thread, cmd, *decisions, **turn):
        model.reply(call("exec_command", cmd=cmd, yield_time_ms=30_000))
        since = first = len(user.messages)
        started = await user.start_turn(thread, "go", **turn)
        for decision in decisions:
            question = await user.message(ASKS, since)
            since = user.messages.index(question) + 1
            user.answer(question, decision=decision)
        await user.turn_end(started)
        assert len(user.seen(ASKS, first)) == len(decisions)
        return text_of(model.requests[-1].history[-1].content)

    return run


def for_good(host, action):
    amendment = {"network_policy_amendment": {"host": host, "action": action}}
    return {"applyNetworkPolicyAmendment": amendment}


@offline
async def test_a_yes_covers_one_host_and_port_for_as_long_as_the_user_says(
    site, lookups, rules, user, model, run
):
    thread = await user.start_thread(**ASKING)
    model.reply(call("exec_command", cmd="curl -s a.test; curl -sp a.test", yield_time_ms=1000))
    turn = await user.start_turn(thread, "go")
    question = await user.message(ASKS)
    assert question["params"]["networkApprovalContext"] == {"host": "a.test", "protocol": "http"}
    await asyncio.sleep(1.1)  # the call's wait is over, but the question holds it
    assert (lookups, site, len(model.requests)) == ([], [], 1)
    user.answer(question, decision="accept")
    await user.turn_end(turn)
    assert text_of(model.requests[-1].history[-1].content).endswith("<a.test><a.test>")

    said = await run(user, thread, "curl -sp a.test; curl -sp a.test", "decline")
    assert "a.test:80: The user declined" in said
    assert len(lookups) == len(site) == 2
    assert "<a.test>" in await run(user, thread, "curl -s a.test", "acceptForSession")
    said = await run(user, thread, "curl -s a.test; curl -s a.test:81", for_good("a.test", "allow"))
    assert said.endswith("<a.test><a.test:81>")
    await run(user, thread, "curl -s b.test", for_good("b.test", "deny"))
    saved = rule(SITE, "allow") + rule("a.test:81", "allow") + rule("b.test:80", "deny")
    assert rules.read_text() == saved

    other = await user.start_thread(**NEVER)
    said = await run(user, other, "curl -s a.test:81; curl -sp a.test; curl -sp b.test")
    assert "<a.test:81>" in said
    assert "a.test:80: it is not allowed, and the approval policy rules out asking" in said
    assert "b.test:80: the user's rules deny it" in said

    reviewed = await user.start_thread(**ASKING, approvalsReviewer="auto_review")
    model.reply(call("exec_command", cmd="curl -s a.test"))
    model.reply(say('{"outcome": "allow"}'))
    await user.turn(reviewed, "go")
    assert user.seen("item/autoApprovalReview/completed")[0]["action"]["port"] == 80
    assert text_of(model.requests[-1].history[-1].content).endswith("<a.test>")

    script = "curl -sm 0.3 -d first late.test; echo gave up; curl -s -d second late.test"
    model.reply(call("exec_command", cmd=script))
    since = len(user.messages)
    turn = await user.start_turn(thread, "go")
    await user.message("item/commandExecution/outputDelta", since)
    user.answer(await user.message(ASKS, since), decision="accept")
    await user.turn_end(turn)
    assert [each.content_length for each in site if each.host == "late.test"] == [len("second")]

    model.reply(call("exec_command", cmd="curl -s c.test"))
    since = len(user.messages)
    turn = await user.start_turn(thread, "go")
    user.answer(await user.message(ASKS, since), decision="cancel")
    assert (await user.turn_end(turn))["status"] == "interrupted"
    assert set(lookups) == {"a.test", "late.test"}


@offline
async def test_a_hook_can_answer_and_nothing_outlives_its_turn_or_thread(
    site, lookups, home, user, model, run
):
    thread = await user.start_thread(**ASKING)
    talked = asyncio.Event()
    model.reply(call("exec_command", cmd="sleep 0.3; curl -s a.test", yield_time_ms=1))
    model.reply(pause(talked), say("It runs"))
    turn = await user.start_turn(thread, "go")
    question = await user.message(ASKS)
    talked.set()
    assert (await user.turn_end(turn))["status"] == "completed"
    assert (await user.message("serverRequest/resolved"))["params"]["requestId"] == question["id"]
    refusal = await user.message("item/commandExecution/outputDelta")
    assert "the turn ended before the user had answered" in refusal["params"]["delta"]

    model.reply(call("exec_command", cmd="curl -sm 0.3 a.test b.test c.test"))
    since = len(user.messages)
    turn = await user.start_turn(thread, "go")
    await user.until(
        lambda each: each.get("params", {}).get("item", {}).get("exitCode") == 28, since
    )
    user.answer(await user.message(ASKS, since), decision="decline")
    await user.turn_end(turn)
    assert len(user.seen(ASKS, since)) == 1
    assert "c.test:80: the command ended before" in text_of(model.requests[-1].history[-1].content)

    allow = prints(hookSpecificOutput={"decision": {"behavior": "allow"}})
    hook = (
        f"""if grep -q '"network_access": *"a.test:'; then {allow}; else echo no >&2; exit 2; fi"""
    )
    write_hooks(home, PermissionRequest=hook)
    await trust(user)
    thread = await user.start_thread(**ASKING)
    said = await run(user, thread, "curl -s a.test b.test")
    assert re.search(r"(?s)<a.test>.*b.test:80 is refused: A hook", said)
    assert lookups == ["a.test"]

    accepted = asyncio.Queue()
    async with await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), SITE, 82):
        model.reply(call("exec_command", cmd="curl -sp a.test:82"))
        await user.start_turn(thread, "go")
        reader, writer = await accepted.get()
        with contextlib.closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            await user.call("thread/archive", threadId=thread)
            assert await reader.read() == b""


@offline
async def test_nothing_gets_past_the_rules(site, lookups, rules, serve, user, run, workspace):
    rules.write_text(rule(SITE, "allow") + rule("*.test", "allow") + rule("bad.test", "deny"))
    thread = await user.start_thread(**ASKING)
    said = await run(user, thread, "curl -sp inner.test; curl -sp 127.0.0.3; curl -sp bad.test")
    assert said.count("127.0.0.3 is a local or private address") == 2
    assert "Exit code: 7" in await run(user, thread, f"curl --noproxy '*' {SITE}")
    plan = {"mode": "plan", "settings": {"model": "scripted"}}
    planner = await user.start_thread(**ASKING)
    said = await run(user, planner, f"env; curl -s {SITE}", collaborationMode=plan)
    assert ("Exit code: 7" in said, "127.64." in said) == (True, False)
    assert (site, lookups) == ([], ["inner.test"])

    (workspace / "big").write_bytes(bytes(range(256)) * 12_000)
    ways = "", "-p", "-H 'Transfer-Encoding: chunked'"
    post = "curl -s --expect100-timeout 0.01 --data-binary @big a.test"
    posts = [f"{post} {how} | cmp - big" for how in ways]
    assert await run(user, thread, " && ".join(posts)) == "Exit code: 0\nOutput:\n"
    said = await run(user, thread, "curl -s -H 'Host: bad.test' a.test bad.test a.test:82")
    assert re.search(r"(?s)<a.test>.*bad.test:80 is refused.*a.test:82.*Connection refused", said)
    said = await run(user, thread, "curl -s --noproxy '*' $http_proxy")
    assert "this is a proxy" in said

    online = {"type": "workspaceWrite", "networkAccess": True}
    rules.write_text(rule(SITE, "allow") + rule("bad.test", "deny"))
    said = await run(user, thread, "curl -s new.test bad.test", sandboxPolicy=online)
    assert re.search(r"<new.test>.*bad.test:80 is refused", said)

    rules.write_text(rule("127.0.0.1", "allow"))
    url = (await serve()).url.replace("ws:", "http:")
    headers = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    headers.append(f"Sec-WebSocket-Key: {'A' * 22}==")
    upgrade = " ".join(f"-H '{each}'" for each in headers)
    thread = await user.start_thread(**ASKING)
    said = await run(user, thread, f"curl -spi -m 5 --noproxy '' {upgrade} {url}")
    assert re.search(r"(?s)200 Connected.*HTTP/1.1 403", said)


@offline
async def test_a_profile_narrows_the_network_and_opens_the_sockets_that_it_lists(
    site, home, socket_folder, start_agent, run
):
    (home / "config.toml").write_text(
        'default_permissions = "daily"\nfeatures.network_proxy = true\n'
        '[permissions.daily]\nextends = ":workspace"\nnetwork.enabled = true\n'
        'network.domains = {"**.a.test" = "allow", "b.a.test" = "deny"}\n'
        f'network.unix_sockets = {{"{socket_folder}/listed" = "allow"}}\n'
    )
    user = await start_agent()
    thread = await user.start_thread(approvalPolicy="on-request")
    script = f"curl -s a.test b.a.test c.test; curl -s --noproxy '*' {SITE}"
    said = await run(user, thread, script, "accept")
    assert re.search(r"(?s)Exit code: 7.*<a.test>.*b.a.test:80 is refused.*<c.test>", said)
    direct = await user.call("command/exec", command=["curl", "-s", SITE])
    assert direct["exitCode"] == 7
    for name, code in ("listed", 0), ("other", 1):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := f"{socket_folder}/{name}")
            listener.listen()
            connect = f"from socket import *; socket(AF_UNIX).connect('{path}')"
            said = await run(user, thread, f'{sys.executable} -c "{connect}"')
            assert said.startswith(f"Exit code: {code}")
            if name == "other":  # nor by a link where a command could have put one
                (socket_folder / "listed").unlink()
                (socket_folder / "listed").symlink_to("other")
                said = await run(user, thread, f'{sys.executable} -c "{connect}"')
                assert said.startswith("Exit code: 1")


@pytest.fixture
def tls(tmp_path, environ):
    """A server's context for 127.0.0.1, whose certificate is trusted."""
    key = tmp_path / "key"
    certificate = tmp_path / "certificate"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    argv = [require("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    environ["CODEX_CA_CERTIFICATE"] = str(certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@offline
async def test_the_users_own_proxy_gets_names_unresolved_and_keeps_its_login(
    lookups, environ, start_agent, run, tls
):
    async def attend(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        if heads[-1].startswith("CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n<up>")
        writer.close()

    heads = []
    async with (
        await asyncio.start_server(attend, "127.0.0.1", 3128),
        await asyncio.start_server(attend, "127.0.0.1", 3129, ssl=tls),
    ):
        environ["http_proxy"] = "http://me:p%40ss@127.0.0.1:3128"
        environ["https_proxy"] = "https://me:p%40ss@127.0.0.1:3129"
        user = await start_agent()
        script = "env; curl -s a.test/x?y; curl -spm 9 a.test; curl -sp 127.0.0.3"
        said = await run(user, await user.start_thread(**ASKING), script, "accept")
    assert ("<up><up>" in said, "p%40ss" in said, lookups) == (True, False, [])
    assert "127.0.0.3 is a local or private address" in said
    assert "npm_config_update_notifier=false" in said
    lines = [head.partition(" HTTP")[0] for head in heads]
    assert lines == ["GET http://a.test/x?y", "CONNECT a.test:80"]
    assert all(base64.b64encode(b"me:p@ss").decode() in head for head in heads)


@pytest.mark.timeout(300)
@pytest.mark.offline("bwrap", "curl", "tmux")
async def test_pip_installs_in_the_ui_with_a_yes_for_each_host(
    site, rules, serve, model, release, environ, socket_folder, workspace
):
    def respond(request):
        if "title" in str(request.body.get("text")):
            return say('{"title": "A title"}')
        return answers.pop(0)

    pip = f"{sys.executable} -m pip install -q --disable-pip-version-check --target lib"
    script = f"{pip} --trusted-host index.test --trusted-host files.test"
    script += f" -i http://index.test/simple tiny; curl -s --noproxy '*' {SITE}; echo direct=$?"
    answers = [call("exec_command", cmd=script, yield_time_ms=60_000), say("It is installed")]
    model.respond = respond
    server = await serve(config=model.config())
    program, schema = release
    async with contextlib.AsyncExitStack() as stack:
        tap = await stack.enter_async_context(SocketTap(schema, server.url, socket_folder))
        options = "--sandbox", "workspace-write"
        ui = TerminalUi(socket_folder / "ui", environ["PATH"], tap.url, *options, codex=program)
        async with tap.until_called("skills/list"):  # until then it ignores Enter
            await stack.enter_async_context(ui)
            await ui.shows(r"(?m)^ +\S.* · /")
        await ui.submit("install it")
        for host, choice in ("index.test", "Yes, just this once"), ("files.test", "Yes, .*future"):
            screen = await ui.shows(rf'(?s)network access to "{host}".*\d\. {choice}')
            assert all(request.host != host for request in site)
            await ui.press(re.search(rf"(\d)\. {choice}", screen)[1])
        await ui.shows(r"(?s)direct=7.*It is installed")
    assert (workspace / "lib/tiny.py").exists()
    assert rules.read_text().endswith(rule("files.test:80", "allow"))
