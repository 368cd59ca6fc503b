"""The threads page in Chromium: reading, steering and stopping, through restarts and at length."""

import asyncio
import os

from tests.console.acting import (
    APPROVAL,
    assert_fits_and_is_accessible,
    choose,
    escalated,
    patch,
    ready_button,
    requests_held,
)
from tests.support.browser import DESK, PHONE
from turngate.events import AgentMessage, WarningNotice
from turngate.testing import call, pause, refuse, say, think

MARKUP = "<img src=x onerror=document.title='run'><b>"


async def test_a_live_turn_is_read_steered_and_stopped_and_a_thread_started_by_keyboard(
    site, page, model, priced
):
    client = await site.start()
    more, never = asyncio.Event(), asyncio.Event()
    run = call("exec_command", cmd="seq 20; exit 3")
    model.reply(think("A private thought"), say("**Bold** "), pause(more), say("end"), run)
    model.reply(say("Next"), pause(never))
    model.reply(say("Steered"), pause(never))
    thread = await client.start_thread()
    turn = await client.start_turn(thread, "Count")
    await client.message("item/agentMessage/delta")
    await site.show(page)
    await page.says("#threads", "At work")
    await page.tab_to(".row")
    await page.press("Enter")
    await page.says(".agentMessage strong", "Bold")

    await page.tab_to(".reasoning summary")
    assert "private" not in await page.text("#items")
    await page.press("Enter")
    await page.says(".reasoning", "A private thought")
    more.set()
    await page.says("#items", "Next")
    await page.tab_to("#message")
    await page.type("Go left")
    await page.press("Enter")
    await page.says("#items", "Steered")
    assert await page.texts(".agentMessage") == ["Bold end", "Next", "Steered"]
    assert await page.texts(".bubble p") == ["Count", "Go left"]
    assert "Go left" in str(model.requests[2].history)
    assert "Exit 3" in await page.text(".commandExecution")
    assert (await page.text(".output")).split() == ["15", "16", "17", "18", "19", "20"]
    assert await page.value("[document.activeElement.id, $('#message').value]") == ["message", ""]

    await page.tab_to("#stop")
    await page.press("Enter")
    assert (await client.turn_end(turn))["endReason"] == "stopped"
    await page.says(".ending", "Stopped.")
    await page.says(".row", "$0.00007")
    assert await page.texts("#stop, #working, .row .badge") == []

    await page.tab_to("#new")
    await page.press("Enter")
    await page.until("$('#task')")
    for field, text in ("#task", "Another"), ("#folder", "~/mistyped"):
        await page.tab_to(field)
        await page.type(text)
    await page.press("Enter")
    await page.says("#view", "no folder ~/mistyped")
    assert len(model.requests) == 3
    await page.press("Enter")
    await page.says(".bubble", "Another")


async def test_a_phone_starts_a_thread_and_approves_in_both_themes(site, page, model, workspace):
    await site.start()
    await page.emulate(PHONE, "dark")
    await site.show(page)
    await page.tap("#new")
    await page.until("$('#task')")
    for field, text in ("#task", "Make it"), ("#folder", str(workspace)):
        await page.tap(field)
        await page.until(f"document.activeElement.matches('{field}')")
        await page.type(text)
    await assert_fits_and_is_accessible(page)
    table = say(f"| a | b |\n| - | - |\n| {'x' * 90} | [2](https://example.com) |")
    model.reply(think("Hm"), table, escalated(f"touch made # {'long' * 40}"))
    model.reply(refuse(400, "No more"))
    await page.tap("#start")
    approve = await ready_button(page, "accept", "touch made")
    for width, scheme in (DESK, "dark"), (PHONE, "light"):
        await page.emulate(width, scheme)
        await assert_fits_and_is_accessible(page)
    assert (
        min(box["height"] for box in await page.boxes(".question button, #composer button")) >= 44
    )
    await page.tap(approve)
    await page.says(".ending.bad", "No more")
    assert (workspace / "made").exists()
    await page.tap("#back")
    await page.says("#threads", "Failed")
    await assert_fits_and_is_accessible(page)


async def test_the_page_catches_up_after_a_restart_in_mid_turn(site, page, model, workspace):
    client = await site.start()
    model.reply(call("update_plan", plan=[{"step": "Begin", "status": "in_progress"}]))
    model.reply(say("Before"), pause(asyncio.Event()))
    await site.show(page, thread := await client.start_thread())
    await client.start_turn(thread, "Go")
    await page.says("#items", "Before")
    await page.says(".plan", "Begin")
    async with requests_held(page):
        await page.value("{ const now = Date.now; Date.now = () => now() + 7000 }")
        await page.click("#message")
        await page.type("A draft")
        await page.says("#freshness", "Waiting")
        assert await page.texts("#working") == []
    await site.stop()
    await page.says("#banner", "does not answer")
    assert await page.text("#freshness") == "Offline"
    await page.press("Enter")
    await page.says("#composer", "no connection")

    model.reply(say("After"), escalated("touch made"))
    client = await site.start()
    await page.says(".question", "touch made")
    await page.until("!$('.plan')")  # it may have changed meanwhile
    await site.stop()
    await page.says("#freshness", "Offline")
    model.reply(say("Done"))
    client = await site.start()
    await page.says("#freshness", "Live")
    assert (await client.call("thread/loaded/list"))["data"] == []  # reading it loads nothing
    await choose(page, "accept", "touch made")
    await page.says("#items", "Done")
    await page.until("!$('#stop')")
    assert await page.texts(".agentMessage") == ["Before", "After", "Done"]
    assert (len(await page.texts(".commandExecution")), (workspace / "made").exists()) == (1, True)
    assert await page.value("$('#message').value") == "A draft"


async def test_markup_stays_text_in_every_field(site, page, model, workspace):
    client = await site.start()
    (folder := workspace / MARKUP).mkdir()
    links = "[a](javascript:alert(1)) [b](data:text/html,x) ![c](https://example.com/c.png)"
    question = {"id": "q", "header": MARKUP, "question": MARKUP}
    option = {"label": MARKUP, "description": MARKUP}
    model.reply(
        think(MARKUP),
        say(f"{MARKUP}\n\n{links} `{MARKUP}`\n\n<script>document.title='run'</script>"),
        call("update_plan", plan=[{"step": MARKUP, "status": "in_progress"}]),
        call("exec_command", cmd=f'echo "{MARKUP}"'),
        patch(f"*** Add File: {MARKUP}", f"+{MARKUP}"),
        call("request_user_input", questions=[question | {"options": [option]}]),
    )
    model.reply(escalated(f'echo "{MARKUP}"', MARKUP))
    model.reply(refuse(400, MARKUP))
    thread = await client.start_thread(cwd=str(folder), model=MARKUP, sandbox="workspace-write")
    await client.call("thread/name/set", threadId=thread, name=MARKUP)
    await site.show(page, thread)
    await client.start_turn(thread, MARKUP)

    async def assert_is_text(*places):
        for place in places:
            await page.says(place, MARKUP)
        assert await page.value("$$('body :is(img, b, script)').length") == 0

    await assert_is_text(
        "legend", ".tick span", ".tick .hint", ".plan", "#title", ".heading .facts"
    )
    await page.click(".reasoning summary")
    await assert_is_text(".row .name", ".row .facts", ".bubble", ".reasoning", ".agentMessage")
    site.app._services.threads.loaded[thread].notify(WarningNotice(MARKUP, thread))
    await assert_is_text("#scroller .banner.warn")
    assert (await page.text("#scroller .banner.warn")).startswith("At ")
    await assert_is_text(".output", ".fileChange .box-head", ".diff", ".markdown code")
    assert await page.value("$$('#items a').map((each) => [each.href, each.rel])") == [
        ["https://example.com/c.png", "noopener noreferrer"]
    ]
    await choose(page, "decline", MARKUP)
    asked = await client.message(APPROVAL)
    await assert_is_text(".question .soft", ".question > .as-typed")
    approve = await ready_button(page, "accept", MARKUP)
    async with requests_held(page):
        await page.click(approve)
        client.answer(asked, decision="decline")
        await assert_is_text(".ending")
    await page.says("#too-late", "Your answer did not count")
    assert await page.texts(".question") == []
    assert await page.value("document.title") == "turngate"
    addresses = [each["request"]["url"] for each in page.seen("Network.requestWillBeSent")]
    assert all(each.startswith(site.origin) for each in addresses)


async def test_a_long_thread_shows_a_part_and_keeps_its_place(site, page):
    count = int(os.environ.get("TURNGATE_ITEMS", "400"))
    go_on = asyncio.Event()

    class Talker:
        async def run_turn(self, turn):
            turn.take_input()
            for number in range(count + 300):
                if number == count:
                    await go_on.wait()
                turn.start(AgentMessage(f"m{number}", f"Item **{number}** of a list")).complete()
                await asyncio.sleep(0)

    async def shown():
        return [int(each) for each in await page.texts(".agentMessage strong")]

    client = await site.start(backend=Talker())
    thread = await client.start_thread()
    turn = await client.start_turn(thread, "Talk")
    await client.until(
        lambda each: each.get("params", {}).get("item", {}).get("id") == f"m{count - 1}"
    )
    await site.show(page, thread)
    assert await shown() == list(range(count - 100, count))
    for first in range(count - 200, -1, -100):
        await page.value("$('#scroller').scrollTop = 0")
        kept, before = (await shown())[0], (await page.boxes(".item"))[0]["top"]
        await page.click("#earlier")
        await page.until(f"$('.agentMessage strong').innerText == {first}")
        assert await shown() == list(range(first, first + 200))
        assert abs((await page.boxes(".item"))[kept - first]["top"] - before) < 2

    place = await page.value("$('#scroller').scrollTop")
    go_on.set()
    await client.turn_end(turn)
    await page.until("!$('#stop')")
    assert ((await shown())[0], await page.value("$('#scroller').scrollTop")) == (0, place)
    await page.click("#later")
    await page.until("$('.agentMessage strong').innerText == 100")
    await page.click("#newest")
    await page.says("#items", f"Item {count + 299} ")
    assert await shown() == list(range(count + 100, count + 300))
    assert 0 < (await page.boxes(".item"))[-1]["bottom"] < 844


async def test_unloaded_threads_show_how_they_ended_and_can_be_stopped_and_sent_to(
    site, page, model, workspace
):
    client = await site.start(config={"resume_turns": False})
    model.reply(say("Cut"), pause(asyncio.Event()))
    await client.start_turn(await client.start_thread(), "Hello")
    await client.message("item/agentMessage/delta")
    await site.stop()
    client = await site.start()
    await client.turn(failed := await client.start_thread(), "Hello")
    model.reply(refuse(401, "Bad key"))
    await client.call("thread/goal/set", threadId=failed, objective="Go on")
    await client.until(lambda each: each.get("params", {}).get("turn", {}).get("error"))
    model.reply(escalated("touch made"))
    thread = await client.start_thread()
    await client.start_turn(thread, "Go")
    await client.message(APPROVAL)
    await site.stop()
    await site.start()
    await site.show(page, failed)
    await page.says(".ending.bad", "Bad key")  # though that turn has no item
    await page.says("[aria-current]", "Failed")
    await page.says("#threads", "Cut off")
    await page.click(".row")
    await page.says("#scroller .question", "touch made")
    await page.click("#stop")
    await page.says(".ending", "Stopped.")
    await page.until("!$('.question')")
    await site.stop()
    await page.says("#freshness", "Offline")
    await site.start()
    await page.says("#freshness", "Live")

    async def send(text):
        await page.click("#message")
        await page.type(text)
        await page.click("#send")

    model.reply(call("exec_command", cmd="echo early; sleep 60", yield_time_ms=30_000))
    await send("Again")
    await page.says(".output", "early")
    await page.send("Page.reload")
    await page.until("performance.getEntriesByType('navigation')[0]?.type == 'reload'")
    assert await page.says(".output", "early") == "early"
    await send("Later")
    await page.says(".sent", "Later")
    await page.click("#stop")
    await page.until("$$('.ending').length == 2 && !$('.sent')")
    assert await page.texts(".bubble p") == ["Go", "Again", "Later"]
    assert not (workspace / "made").exists()
