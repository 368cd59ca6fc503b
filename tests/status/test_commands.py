"""`turngate status`, `doctor` and `demo`, as processes."""

import json
import re
import shutil
import signal

from tests.support.programs import require
from turngate.testing import ScriptedModel


def checks(outcome):
    found = re.findall(r"^(ok|warn|FAIL|skip) +(\w+) +(.*(?:\n +.*)*)", outcome.out, re.MULTILINE)
    return {(subject, level): text for level, subject, text in found}


async def test_status_finds_the_default_socket_or_says_what_to_do(
    turngate, start_server, socket_folder
):
    env = {"CODEX_HOME": str(socket_folder)}
    outcome = await turngate("status", env=env)
    assert outcome.status == 1
    assert f"nothing answers at unix://{socket_folder}/turngate/app-server.sock" in outcome.log
    assert "turngate ui" in outcome.log
    server = await start_server("unix://", env=env)
    client = await server.open()
    await client.call("initialize", clientInfo={"name": "[red]\x1b[2J", "version": "1"})
    await client.error("no/such")
    outcome = await turngate("status", "--tasks", env=env)
    assert (outcome.status, outcome.log) == (0, "")
    assert f"pid {server.pid}\nNothing is stuck." in outcome.out
    assert "no/such from [red]\\x1b[2J #1 was refused (methodNotFound)" in outcome.out
    assert re.search(r"server/workers +end of input +turngate\.server\.lifecycle:\d+", outcome.out)


async def test_status_takes_a_token_and_watches(turngate, launch, start_server, tmp_path):
    (token := tmp_path / "token").write_text("s3cret")
    server = await start_server("ws", "--ws-auth", "capability-token", "--ws-token-file", token)
    refused = await turngate("status", server.url)
    assert (refused.status, "--token-env" in refused.log) == (1, True)
    flags = "--watch", "--json", "--token-env", "TOKEN"
    watching = await launch("status", server.url, *flags, env={"TOKEN": "s3cret"})
    first, second = [json.loads(await watching.stdout.readline()) for _ in range(2)]
    assert (first["pid"], second["nowMs"] > first["nowMs"]) == (server.pid, True)
    watching.send_signal(signal.SIGINT)
    assert ((await watching.communicate())[1], watching.returncode) == (b"", 0)


async def test_doctor_passes_a_sound_setup_and_spends_nothing(turngate, model, configure, stub):
    require("bwrap")
    model.models = ["gpt-5.5"]
    configure(stub=stub(), spare=stub(enabled=False))
    outcome = await turngate("doctor", "--base-url", model.url, "-m", "gpt-5.5")
    subjects = "config", "provider", "model", "sandbox", "store", "mcp"
    assert checks(outcome).keys() == {*((each, "ok") for each in subjects), ("mcp", "skip")}
    assert (outcome.status, outcome.log, model.requests) == (0, "", [])


async def test_doctor_gives_the_fix_for_each_failure(turngate, configure, stub, home):
    configure(stub=stub("broken"))
    (home / "turngate").mkdir()
    (home / "turngate" / "store.sqlite").write_text("no database" * 100)
    async with ScriptedModel(key="the-right-key") as model:
        flags = "--base-url", model.url, "-m", "scripted-model", "--api-key-env", "KEY"
        outcome = await turngate("doctor", *flags, env={"KEY": "the-wrong-key", "PATH": "/none"})
    found = checks(outcome)
    assert (outcome.status, "the-wrong-key" in outcome.out + outcome.log) == (1, False)
    assert "Fix: Give it a valid key." in found["provider", "FAIL"]
    assert "install" in found["sandbox", "FAIL"].lower()
    assert f"turngate store recover {home}/turngate" in found["store", "FAIL"]
    assert "Fix: Check its `command`" in found["mcp", "FAIL"]


async def test_doctor_names_the_line_of_a_broken_configuration(turngate, home):
    (home / "config.toml").write_text("\nmodel = [")
    outcome = await turngate("doctor")
    found = checks(outcome)
    assert (outcome.status, f"{home}/config.toml:2" in found["config", "FAIL"]) == (1, True)
    assert {("provider", "skip"), ("store", "ok"), ("mcp", "skip")} <= found.keys()


async def test_the_demo_needs_no_key_sandbox_or_home(turngate, home, tmp_path):
    shutil.rmtree(home)
    (scratch := tmp_path / "scratch").mkdir()
    outcome = await turngate("demo", env={"PATH": "/none", "TMPDIR": str(scratch)})
    assert (outcome.status, outcome.log) == (0, "")
    for words in ("Its model is scripted", "count_words, completed", "It has 5 words."):
        assert words in outcome.out
    assert outcome.out.count("“from the editor”") == 2
    assert re.search(r"demo/edit +script #2 +unheard +█", outcome.out)
    assert re.search(r"thread/name/set +script #2 +dropped +·*✕", outcome.out)
    assert (home.exists(), list(scratch.iterdir())) == (False, [])


async def test_the_demo_cleans_up_quietly_when_its_reader_leaves(launch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    demo = await launch("demo", env={"TMPDIR": str(scratch)})
    await demo.stdout.readline()
    demo._transport.get_pipe_transport(1).close()
    assert (await demo.stderr.read(), await demo.wait(), list(scratch.iterdir())) == (b"", 0, [])
