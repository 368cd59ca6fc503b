"""The operator's page, in Chromium: it tells the truth, to a mouse, a finger and a keyboard."""

import asyncio
import contextlib
import itertools

import pytest

from tests.subagents.conftest import crew  # noqa: F401
from tests.subagents.crew import spawn, wait_for_all
from tests.support.browser import DESK, PHONE
from turngate import Call, Params, shared
from turngate.protocol.status import ClusterState, NodeState
from turngate.runtime.journal import KEPT
from turngate.status import findings, status_page, stored
from turngate.store.ledger import Ledger
from turngate.store.records import StoreError
from turngate.testing import call, refuse, say, usage

MARKUP = "<img src=x onerror=document.title='run'>"
PROMPT = "hunter2"


@pytest.fixture(autouse=True)
def any_wait_is_stuck(monkeypatch):
    monkeypatch.setattr(findings, "STUCK_MS", 0)


@contextlib.asynccontextmanager
async def watching(page, app):
    """Opens the app's status page, and stops serving it after the block."""
    async with status_page.serve_status_page(app._services) as link:
        await page.go(link)
        await page.says("#freshness", "Live")
        await page.drawn()
        yield link


async def next_status(page):
    shown = await page.text("#findings")
    await page.until(f"$('#findings').innerText != {shown!r}")


def overlap(one, other):
    sides = ("left", "right"), ("top", "bottom")
    return all(one[low] < other[high] and other[low] < one[high] for low, high in sides)


async def test_it_is_never_live_while_paused_or_unanswered(page, app, monkeypatch):
    asked, answering = asyncio.Event(), asyncio.Event()
    snapshot = status_page.snapshot

    async def held_snapshot(services):
        asked.set()
        await answering.wait()
        return await snapshot(services)

    async with watching(page, app):
        monkeypatch.setattr(status_page, "snapshot", held_snapshot)
        await asked.wait()
        await page.value("{ const now = Date.now; Date.now = () => now() + 60_000 }")
        await page.says("#freshness", "Waiting · 6")
        await page.click("#pause")
        answers = "performance.getEntriesByName(`${origin}/status`).length"
        before = await page.value(answers)
        answering.set()
        await page.until(f"{answers} > {before}")
    await page.drawn()
    assert (await page.text("#freshness")).startswith("Paused · 6")
    await page.click("#pause")
    assert (await page.says("#freshness", "No answer · 6")).endswith(" s old")
    assert "What you see is from" in await page.text("#banner")
    assert "now" not in await page.text("#timeline .axis")
    await page.emulate(PHONE)
    assert (await page.boxes("#pause"))[0]["right"] <= PHONE
    assert await page.accessibility_faults() == {}


async def test_the_cost_outlasts_a_restart_and_says_what_it_lacks(
    page, start_agent, start_app, model, priced, home, monkeypatch
):
    user = await start_agent()
    model.reply(say("hi"), usage(2_500_000, 0))
    await user.turn(await user.start_thread(), "hi")
    await user.app.__aexit__()
    (home / "config.toml").write_text("broken = ")
    async with watching(page, await start_app()):
        assert await page.says("#spent", "$") == "$5.00"
        assert "The configuration does not load" in await page.text("#cost")
    (home / "config.toml").unlink()
    user = await start_agent()
    await user.turn(await user.start_thread(), "hi")
    async with watching(page, user.app):
        await page.says("#spent", "at least $5.00")
        assert "It lacks 1 request with no price" in await page.text("#cost")

        async def fail(*_):
            raise StoreError(PROMPT)

        monkeypatch.setattr(Ledger, "lines", fail)
        await page.send("Page.reload")
        cost = await page.says("#cost", "It cannot be read: the store failed")
        assert ("$" in cost, PROMPT in await page.text("body")) == (False, False)


async def test_updates_keep_details_focus_selection_and_scroll(page, user, hold):
    release = hold(user.app)
    thread = await user.start_thread()
    await user.error("turn/interrupt", threadId=thread, turnId="none")
    held = [user.request("test/hold") for _ in range(2)]
    async with watching(page, user.app):
        await page.click("#tasks summary")
        await page.click("#threads .id")
        assert await page.value("getSelection().toString()") == thread
        await page.point_at(".bar.failed")
        assert "noActiveTurn" in await page.says("#details", "turn/interrupt")
        await page.value("window.details = $('#details')")
        state = "[scrollY, $('#tasks').open, details.isConnected, getSelection().toString()]"
        before = await page.value(state)
        assert (before[0] > 0, before[1:]) == (True, [True, True, thread])
        await next_status(page)
        assert await page.value(state) == before

        await page.send("Input.dispatchMouseEvent", type="mouseMoved", x=1, y=1)
        await page.until("!$('#details')")
        await page.value("$$('.bar').find((bar) => bar.innerText.includes('waiting')).focus()")
        words = "$('#findings li > :last-child').firstChild"
        await page.value(f"getSelection().setBaseAndExtent({words}, 0, {words}, 9)")
        await page.value("window.focused = document.activeElement")
        await next_status(page)
        assert await page.value("getSelection().toString()") == "test/hold"
        release.set()
        await asyncio.gather(*held)
        await page.says("#details", "answered")
        assert await page.value("focused.matches('.bar:focus')")


async def test_all_of_it_can_be_read_and_used_on_a_phone_and_by_keyboard(
    page, start_agent, model, priced, hold
):
    user = await start_agent()
    release = hold(user.app)

    @user.app.method("test/read", scope=shared("printer"))
    async def read(call: Call, params: Params) -> None:
        await release.wait()

    model.reply(say("hi"), usage(1_000_000, 0))
    model.reply(refuse(401, "No."))
    for _ in range(2):
        await user.turn(await user.start_thread(), "hi")
    await user.error("no/such")
    held = [user.request(f"test/{name}") for name in ["read"] * 5 + ["hold"] + ["read"] * 3]
    async with watching(page, user.app):
        await page.says("#spent", "$2.00")
        await page.tab_to("#pause")
        await page.press("Enter")
        await page.says("#freshness", "Paused")
        await page.tab_to(".bar")
        await page.says("#details", "test/read")
        for _ in range(5):
            await page.press("ArrowRight")
        assert "test/hold\nwaiting" in await page.text("#details")
        await page.press("Escape")
        await page.until("!$('#details')")
        await page.tab_to("#tasks summary")
        await page.press("Enter")
        assert "in read" in await page.text("#tasks")

        backgrounds = set()
        for width, scheme in (DESK, "light"), (PHONE, "dark"):
            await page.emulate(width, scheme)
            backgrounds.add(await page.value("getComputedStyle(document.body).backgroundColor"))
            await (page.tap if width == PHONE else page.click)(".bar.failed")
            await page.says("#details", "methodNotFound")
            await page.value("scrollTo(0, 0)")
            assert await page.accessibility_faults() == {}
            await (page.tap if width == PHONE else page.click)("h1")
            await page.until("!$('#details')")
            bars = await page.boxes(".bar")
            assert len(await page.boxes(".bar .waiting")) >= 4
            assert not any(overlap(*pair) for pair in itertools.combinations(bars, 2))
            cut = "$$('.card, td, .label, html').filter((it) => it.scrollWidth > it.clientWidth)"
            assert await page.value(f"{cut}.map((it) => it.outerHTML)") == []
            assert max(box["right"] for box in await page.boxes("td, .bar, button")) <= width
        assert len(backgrounds) == 2
    release.set()
    await asyncio.gather(*held)


async def test_it_counts_what_it_leaves_out_and_marks_the_end_of_its_history(
    page, app, client, hold
):
    release = hold(app)
    await asyncio.gather(*(client.call("server/diagnostics") for _ in range(KEPT + 1)))
    keys = [f"{'k' * 300}{number}{'k' * 300}" for number in range(41)]
    held = [client.request("test/hold", key=key) for key in keys * 2]
    async with watching(page, app):
        assert await page.text(".tile") == "Stuck\n41"
        assert "And 33 more, of 41 in all." in await page.text("#findings")
        timeline = await page.text("#timeline")
        assert "41 queues are in use. The server lists the 30" in timeline
        assert "Before that, most requests are no longer kept." in timeline
        assert await page.text("#all-queues") == "Show 19 more queues"
        await page.click("#all-queues")
        await page.says("#all-queues", "fewer")
        assert len(set(await page.texts(".row h3"))) == 31
        assert len(await page.boxes(".track .unknown")) == 31
        await client.error("no/such")
        await page.says(".bar.failed", "no/such")  # though successes fill each of its row's lanes
        await page.click(".queue button")
        await page.until(f"$$('.bar').length == 60 + {KEPT} + 1")
    release.set()
    await asyncio.gather(*held)


async def test_sub_agents_stand_below_their_parent_and_nodes_show(page, user, crew, monkeypatch):  # noqa: F811
    async def cluster(_):
        return ClusterState("a", [NodeState("a", None, 900, 3), NodeState("b", None, -1, 0)], [])

    monkeypatch.setattr(stored, "cluster", cluster)
    crew.on("go", spawn(PROMPT), wait_for_all)
    crew.on(PROMPT, crew.held())
    idle, parent = await user.start_thread(), await user.start_thread()
    turn = await user.start_turn(parent, "go")
    await crew.until(lambda: PROMPT in crew.requests)
    async with watching(page, user.app):
        first, child, last = await page.texts("#threads td:first-child")
        assert (parent in first, "(default)" in child, idle in last) == (True, True, True)
        assert await page.texts("#threads .child") == [child]
        assert PROMPT not in await page.value("document.body.outerHTML")
        assert await page.texts("#nodes .badge") == ["900 ms left", "expired"]
    crew.gate.set()
    await user.turn_end(turn)


async def test_threads_differ_and_failures_show_with_no_prompt_and_no_markup(
    page, start_agent, model, hold, workspace
):
    user = await start_agent(approval_policy="untrusted", sandbox_mode="danger-full-access")
    release = hold(user.app)
    model.reply(refuse(401, PROMPT))
    model.reply(call("exec_command", cmd=f"touch {PROMPT}"))
    threads = []
    for folder in ("billing", MARKUP):
        (workspace / folder).mkdir()
        threads.append(await user.start_thread(cwd=str(workspace / folder)))
        await user.call("thread/name/set", threadId=threads[-1], name=PROMPT)
    await user.turn(threads[0], PROMPT)
    await user.start_turn(threads[1], PROMPT)
    await user.message("item/commandExecution/requestApproval")
    await user.error("turn/interrupt", threadId=threads[0], turnId="none")
    await user.error(MARKUP)
    async with user.app.connect(MARKUP) as other:
        held = asyncio.gather(*(other.call("test/hold", {"key": MARKUP}) for _ in range(2)))
        async with watching(page, user.app) as link:
            waits, failed = await page.texts("#threads tbody tr")
            assert waits.startswith(f"{MARKUP} {threads[1]}\twaiting")
            assert failed.startswith(f"billing {threads[0]}\tfailed")
            assert await page.texts(".tile dd") == ["1", "1", "1", "0"]
            assert "failed (unauthorized)" in await page.text("#findings")
            assert f"thread billing {threads[0]}" in await page.texts(".row h3")
            labels = await page.texts(".bar:has(.stroke.failed) .label")
            assert sorted(labels) == [f"✕ {name} tests #1" for name in (MARKUP, "turn/interrupt")]
            for part in ("timeline", "findings", "connections"):
                assert MARKUP in await page.text(f"#{part}")
            assert PROMPT not in await page.value("document.body.outerHTML")
            base, _, token = link.partition("#")
            state = await page.value("[document.images.length, document.title, location.href]")
            assert state == [0, "turngate status", base]
            with pytest.raises(AssertionError, match="TrustedHTML"):
                await page.value("document.body.innerHTML = '<b>'")
            await page.value("sessionStorage.clear()")
            await page.says("#banner", "Open the link that the server printed")
        release.set()
        await held
    asked = [each["request"] for each in page.seen("Network.requestWillBeSent")]
    assert all(each["url"].startswith(base) and token not in each["url"] for each in asked)
    assert not any(each["headers"].get("Referer") for each in asked)
    page.events = [each for each in page.events if "TrustedHTML" not in str(each)]
