import asyncio
from base64 import b64decode, b64encode

import pytest

from tests.support.processes import alive, ended
from tests.support.programs import require
from turngate.methods import client_process

HOST = {"type": "dangerFullAccess"}


def execute(client, script, **params):
    params = {"sandboxPolicy": HOST, **params}
    return client.request("command/exec", command=["sh", "-c", script], **params)


async def result(reply):
    return (await reply)["result"]


async def reason(reply):
    return (await reply)["error"]["data"]["reason"]


def spawn(client, script, handle="p", **params):
    command = ["sh", "-c", script]
    return client.request("process/spawn", command=command, processHandle=handle, cwd="/", **params)


def streamed(client, method="command/exec/outputDelta"):
    return b"".join(b64decode(delta["deltaBase64"]) for delta in client.seen(method))


async def test_a_command_gets_its_folder_and_variables_but_no_key(client, environ, workspace):
    environ["OPENAI_API_KEY"] = "key"
    (workspace / "sub").mkdir()
    script = r'echo "$PWD $A-$LANG-$OPENAI_API_KEY"; printf "\377" >&2; exit 2'
    reply = await result(execute(client, script, cwd="sub", env={"A": "a", "LANG": None}))
    assert reply == {"exitCode": 2, "stdout": f"{workspace}/sub a--\n", "stderr": "\ufffd"}
    await spawn(client, 'echo "$LANG-$OPENAI_API_KEY"')
    assert (await client.notified("process/exited"))["stdout"] == "C.UTF-8-\n"


async def test_a_command_is_sandboxed_unless_told_otherwise(client, workspace):
    require("bwrap")
    assert (await result(execute(client, "touch a", sandboxPolicy=None)))["exitCode"] == 1
    await execute(client, "touch b", sandboxPolicy={"type": "workspaceWrite"})
    await execute(client, "touch c", sandboxPolicy=None, permissionProfile=":workspace")
    assert sorted(path.name for path in workspace.iterdir()) == ["b", "c"]


async def test_without_bubblewrap_a_sandboxed_command_is_refused(client, environ):
    environ["PATH"] = "/nowhere"
    error = await client.error("command/exec", command=["/bin/true"])
    assert error["data"]["reason"] == "sandboxUnavailable"
    assert "install" in error["message"]


@pytest.mark.parametrize(
    ("params", "why"),
    [
        ({"command": []}, "emptyCommand"),
        ({"command": ["no-such-program"]}, "spawnFailed"),
        ({"env": {"A=B": "c"}}, "spawnFailed"),
        ({"tty": True, "processId": None}, "processIdRequired"),
        ({"size": {"rows": 1, "cols": 1}}, "invalidParams"),
        ({"tty": True, "size": {"rows": 0, "cols": 1}}, "invalidParams"),
        ({"timeoutMs": -1}, "invalidParams"),
        ({"timeoutMs": 1, "disableTimeout": True}, "invalidParams"),
        ({"outputBytesCap": 1, "disableOutputCap": True}, "invalidParams"),
        ({"permissionProfile": ":workspace"}, "conflictingPermissions"),
    ],
)
async def test_a_refused_command_leaves_its_id_free(client, params, why):
    params = {"command": ["true"], "processId": "a", "sandboxPolicy": HOST, **params}
    assert await reason(client.request("command/exec", **params)) == why
    assert (await result(execute(client, "true", processId="a")))["exitCode"] == 0


async def test_a_late_command_ends_with_124_and_its_output(client):
    reply = await result(execute(client, "echo so far; sleep 100", timeoutMs=300))
    assert (reply["exitCode"], reply["stdout"]) == (124, "so far\n")
    assert (await result(execute(client, "true", timeoutMs=2**63 - 1)))["exitCode"] == 0


async def test_output_is_capped_by_stream_and_the_command_runs_on(client):
    reply = await result(execute(client, "seq 500000; echo end >&2"))
    assert (len(reply["stdout"]), reply["stderr"]) == (1 << 20, "end\n")
    await execute(client, "seq 500000", processId="a", streamStdoutStderr=True, outputBytesCap=4)
    assert streamed(client) == b"1\n2\n"
    assert client.seen("command/exec/outputDelta")[-1]["capReached"]
    await spawn(client, "printf abc; printf ab >&2", outputBytesCap=2)
    exited = await client.notified("process/exited", stdout="ab", stderr="ab")
    assert (exited["stdoutCapReached"], exited["stderrCapReached"]) == (True, False)


async def test_endless_buffered_output_is_an_error(client):
    assert await reason(execute(client, "yes", disableOutputCap=True)) == "outputTooLarge"


async def test_writes_sent_right_behind_the_command_arrive_in_order(client):
    reply = execute(client, "cat", processId="a", streamStdin=True)
    parts = [f"{n}" * 90_000 for n in range(5)]
    for part in parts:
        encoded = b64encode(part.encode()).decode()
        client.request("command/exec/write", processId="a", deltaBase64=encoded)
    await client.call("command/exec/write", processId="a", closeStdin=True)
    assert (await result(reply))["stdout"] == "".join(parts)


async def test_a_stuck_write_does_not_hold_up_a_terminate(client):
    reply = execute(client, "sleep 100", processId="a", streamStdin=True)
    write = client.request("command/exec/write", processId="a", deltaBase64="AAAA" * 100_000)
    assert await reason(execute(client, "true", processId="a")) == "duplicateProcess"
    await client.call("command/exec/terminate", processId="a")
    assert (await result(reply))["exitCode"] == 143
    assert await reason(write) == "stdinClosed"
    assert (
        await reason(client.request("command/exec/terminate", processId="a")) == "processNotFound"
    )


async def test_terminals_resize(client):
    script, size = "read a; stty size", {"rows": 5, "cols": 6}
    reply = execute(client, script, processId="p", tty=True)
    await client.call("command/exec/resize", processId="p", size=size)
    await spawn(client, script, tty=True)
    await client.call("process/resizePty", processHandle="p", size=size)
    await client.call("command/exec/write", processId="p", deltaBase64="Cg==")
    await client.call("process/writeStdin", processHandle="p", deltaBase64="Cg==")
    assert (await result(reply))["stdout"] == ""
    await client.notified("process/exited", exitCode=0)
    assert streamed(client) == streamed(client, "process/outputDelta") == b"\r\n5 6\r\n"


async def test_a_spawn_replies_then_streams_then_exits_and_frees_its_handle(client):
    for _ in range(2):
        since = len(client.messages)
        await spawn(client, "echo hi", streamStdoutStderr=True)
        await client.notified("process/exited", since)
        order = [message.get("method") for message in client.messages[since:]]
        assert order == [None, "process/outputDelta", "process/exited"]


async def test_processes_belong_to_their_connection(app, connect):
    clients, pids = [await connect(app), await connect(app)], []
    for client in clients:
        options = {"streamStdoutStderr": True}
        execute(client, "setsid sleep 100 & echo $!; wait", processId="p", **options)
        await spawn(client, "echo $$; exec sleep 100", **options)
        for method in ("command/exec/outputDelta", "process/outputDelta"):
            pids.append(int(b64decode((await client.notified(method))["deltaBase64"])))
    clients[0].close()
    await ended(*pids[:2])
    assert all(map(alive, pids[2:]))
    await clients[1].call("process/kill", processHandle="p")
    await clients[1].notified("process/exited", exitCode=143)


async def test_a_slow_client_holds_back_its_command_and_loses_nothing(client):
    outbox = client.connection.outbox
    outbox.pause()
    options = {"streamStdoutStderr": True, "disableOutputCap": True}
    reply = execute(client, "head -c 6000000 /dev/zero", processId="a", **options)
    await asyncio.wait([reply], timeout=0.4)
    assert outbox.backlog < 2 << 20
    outbox.resume()
    await reply
    assert streamed(client) == bytes(6_000_000)


async def test_past_the_limit_on_processes_a_client_is_told_to_retry(client, monkeypatch):
    monkeypatch.setattr(client_process, "PROCESSES_PER_CONNECTION", 2)
    replies = await asyncio.gather(*(spawn(client, "sleep 100", handle) for handle in "abc"))
    assert [reply.get("error", {}).get("code") for reply in replies] == [None, None, -32001]
