"""Each kind of question is shown whole in Chromium, and its answer reaches what asked."""

import json
import random
import shlex

from tests.console.acting import (
    assert_fits_and_is_accessible,
    choose,
    escalated,
    patch,
    ready_button,
)
from tests.subagents.crew import spawn, wait_for_all
from tests.support import mcp_clients
from tests.support.browser import PHONE
from tests.support.programs import require
from turngate.protocol.mcp import Elicitation, ElicitationAnswer
from turngate.testing import call, say
from turngate.turns.questions import ask


async def test_approvals_hide_nothing_and_each_answer_counts(site, page, model, workspace):
    client = await site.start(config={"features.request_permissions_tool": True})
    tea = {"id": "tea", "header": "Tea", "question": "Which?", "options": [{"label": "green"}]}
    for step in (
        escalated("touch no #\u202egpj\x1b[2K\r\u200b\xa0" + "\n" * 80 + "touch far", "A\u2066b"),
        patch("*** Add File: a\u202eb", "+x\u2069y"),
        call("request_permissions", permissions={"file_system": {"write": ["."]}}),
        call("request_user_input", questions=[tea, tea | {"id": "cup"}]),
        say("Done"),
    ):
        model.reply(step)
    thread = await client.start_thread(sandbox="read-only")
    await site.show(page, thread)
    turn = await client.start_turn(thread, "Go")

    await page.says(".question", "Run this command?")
    marks = ["U+2066", "U+202E", "U+001B", "U+000D U+200B U+00A0"]
    assert await page.texts(".question mark") == marks
    shown, buttons, _ = await page.boxes(".question pre, .choices")
    assert 0 < shown["top"] < shown["top"] + 80 * 18 < buttons["top"]
    assert "81 lines" in await page.text(".question .soft")
    assert await page.value("document.title") == "(1) turngate"
    await page.tab_to(await ready_button(page, "decline", "touch far"))
    await page.press("Enter")

    approve = await ready_button(page, "accept", "Change 1 file?")
    assert await page.texts(".question .box mark") == ["U+202E", "U+2069"]
    await page.click(approve)
    await choose(page, "accept", f"Write {workspace}")
    await page.says(".question", "Which?")
    await page.emulate(PHONE, "dark")
    await assert_fits_and_is_accessible(page)
    await page.tap("fieldset:nth-of-type(1) .tick")
    await page.until("$(':checked')")
    await choose(page, "accept", "Which?")  # the second is unanswered, and gets the focus
    await page.type("a mug")
    await choose(page, "accept", "Which?")

    await client.turn_end(turn)
    assert {each.name for each in workspace.iterdir()} >= {"a\u202eb"}
    assert not (workspace / "no").exists()
    assert [each["status"] for each in client.items("commandExecution")] == ["declined"]
    *_, granted, answered = model.requests[-1].outputs
    assert str(workspace) in granted
    assert ("green" in answered, "a mug" in answered) == (True, True)


async def test_a_sub_agents_question_leads_its_tree_and_takes_no_stray_press(
    site, page, crew, workspace
):
    client = await site.start()
    crew.on("Lead", spawn("Help"), wait_for_all, say("All done"))
    crew.on("Help", [escalated("touch one"), escalated("touch two")], say("Helped"))
    thread = await client.start_thread()
    turn = await client.start_turn(thread, "Lead")
    await client.turn(await client.start_thread(), "Newer")
    await site.show(page, thread)
    await page.says("#threads ul ul", "Approve a command")
    assert await page.texts("#threads h2") == ["Needs you", "Recent"]
    assert "From the sub-agent" in await page.text(".question")
    await page.value(
        """new MutationObserver((_, observer) => {
          const card = document.querySelector('.question');
          if (!card?.innerText.includes('touch two')) return;
          card.querySelector('[name=accept]').click();
          observer.disconnect();
        }).observe(document.body, { childList: true, subtree: true })"""
    )
    await choose(page, "accept", "touch one")
    await choose(page, "decline", "touch two")
    await client.turn_end(turn)
    assert ((workspace / "one").exists(), (workspace / "two").exists()) == (True, False)
    await page.click("#threads ul ul a")
    await page.says("#items", "Helped")
    assert await page.text(".heading .facts a") == "Lead"


async def test_an_mcp_server_is_answered_in_a_turn_and_outside_one(
    site, page, model, configure, stub
):
    configure(stub=stub())
    client = await site.start()
    thread = await mcp_clients.ready_thread(client)
    model.reply(call("mcp__stub__write", text="x\u202e"))
    model.reply(say("Done"))
    turn = await client.start_turn(thread, "Go")
    await site.show(page, thread)
    await choose(page, "accept", '"xU+202E"')
    await client.turn_end(turn)
    assert [each["status"] for each in client.items("mcpToolCall")] == ["completed"]

    reply = mcp_clients.request(client, thread, "ask")
    await page.says(".question", "Who?")
    await page.click(".question input")
    await page.type("Ada")
    await choose(page, "accept", "Who?")
    assert '"content": {"name": "Ada"}' in await mcp_clients.said(reply)


async def test_a_form_gives_each_value_its_type(site, page, model):
    client = await site.start()
    model.reply(say("Hello"))
    await client.turn(thread := await client.start_thread(), "Go")
    await site.show(page, thread)
    fields = {
        "count": {"type": "integer", "default": 3},
        "sure": {"type": "boolean"},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}], "default": "s"},
        "tags": {
            "type": "array",
            "items": {"type": "string", "enum": ["a", "b"]},
            "default": ["a"],
        },
        "note": {"type": "string", "title": "<b>"},
    }
    form = {"type": "object", "properties": fields}
    question = Elicitation(thread, None, "forms", "form", "Fill it", None, requested_schema=form)
    loaded = site.app._services.threads.loaded[thread]
    answer = loaded.tasks.spawn(
        "ask", ask(loaded, question, ElicitationAnswer, "waitingOnApproval")
    )
    await page.says(".question", "<b>")
    await page.click(".question fieldset .tick:last-child")
    await choose(page, "accept", "Fill it")
    given = '{"count": 3, "sure": false, "size": "s", "tags": ["a", "b"]}'
    assert json.dumps((await answer).content) == given


async def test_quoting_is_taken_off_a_command_only_where_no_doubt_is_left(site, page):
    await site.serve_console()
    await page.go(site.origin)
    await page.says("#gate", "new link")
    chance = random.Random(0)
    pieces = ["'", '"', "'\"'\"'", "\\", " ", "\n", "a", "$", ";"]
    scripts = ["".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(500)]
    doubtful = ["sh -c 'a'; rm 'b'", "sh -c 'a' 'b'", "sh -c a;b", "sh -c 'a'\n", "a;sh -c 'b'"]
    doubtful = [f"/bin/{each}" for each in doubtful] + ["./sh -c 'a'"]
    commands = [shlex.join(["/bin/sh", "-c", each]) for each in scripts] + doubtful
    split = f"({{ splitCommand }}) => {json.dumps(commands)}.map((c) => splitCommand(c).script)"
    assert await page.value(f"import('./threads/text.js').then({split})") == scripts + doubtful


async def test_a_host_is_named_on_each_choice_that_lasts(site, page, model, lookups):
    require("curl")
    client = await site.start()
    model.reply(call("exec_command", cmd="curl -s a.test", yield_time_ms=30_000))
    model.reply(say("Done"))
    thread = await client.start_thread(sandbox="workspace-write", approvalPolicy="on-request")
    turn = await client.start_turn(thread, "Go")
    await site.show(page)
    await page.says(".question h3", "Let this command reach a.test?")
    assert await page.text(".question [name=always]") == "Always allow a.test"
    await ready_button(page, "decline", "a.test")
    await page.value(  # the second half of a double tap on the thread's row
        """new MutationObserver((_, observer) => {
          const approve = document.querySelector('#scroller [name=accept]');
          approve?.click();
          if (approve) observer.disconnect();
        }).observe(document.body, { childList: true, subtree: true })"""
    )
    await page.click(".row")
    await page.until("$('#scroller')")
    await choose(page, "decline", "curl -s a.test")
    await client.turn_end(turn)
    assert "a.test" not in lookups
