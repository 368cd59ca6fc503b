import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.events import texts
from turngate import Limits
from turngate.testing import say, think
from turngate.threads.clipped import ClippedText


async def pages(client, method, **params):
    found, cursor = [], None
    while True:
        page = await client.call(method, cursor=cursor, **params)
        found += page["data"]
        if (cursor := page["nextCursor"]) is None:
            return found


async def test_thread_list_filters_searches_and_pages(user, tmp_path):
    await user.start_thread()  # empty, so never listed
    threads = [await user.start_thread(cwd=str(tmp_path / folder)) for folder in "aab"]
    for thread, prompt in zip(threads, ["STRASSE 100%", "two", "three"], strict=True):
        await user.turn(thread, prompt)
    await user.call("thread/name/set", threadId=threads[1], name=" Ünïcode ")
    assert (await user.notified("thread/name/updated"))["threadName"] == "Ünïcode"
    await user.turn(threads[0], "latest")
    script = await user.start_thread(threadSource="exec")
    await user.turn(script, "by script")

    async def ids(**params):
        return [thread["id"] for thread in await pages(user, "thread/list", limit=1, **params)]

    assert await ids(modelProviders=[], sourceKinds=[], sectionId=None) == threads[::-1]
    assert await ids(sortDirection="asc") == threads
    assert (await ids(sortKey="recency_at"))[0] == threads[0]
    assert await ids(searchTerm="üNÏ") == [threads[1]]
    assert await ids(searchTerm="straße") == await ids(searchTerm="%") == [threads[0]]
    assert (
        await ids(cwd=str(tmp_path / "b"))
        == await ids(includedThreadIds=threads[2:])
        == threads[2:]
    )
    assert await ids(excludedThreadIds=threads[1:]) == threads[:1]
    assert await ids(sourceKinds=["exec"]) == [script]
    assert await ids(modelProviders=["other"]) == await ids(includedThreadIds=[]) == []
    assert await ids(ancestorThreadId=threads[0]) == []
    assert (await user.error("thread/list", cursor="x"))["message"] == "invalid cursor: x"
    assert len(await pages(user, "thread/loaded/list", limit=2)) == 5


@pytest.mark.parametrize("limit", [1, 2, 50])
async def test_pages_of_turns_and_items_add_up_to_the_history(user, limit):
    thread = await user.start_thread()
    assert await pages(user, "thread/turns/list", threadId=thread) == []
    for prompt in "abc":
        await user.turn(thread, prompt)
    resumed = await user.call("thread/resume", threadId=thread)
    turns = resumed["thread"]["turns"]
    items = [item for turn in turns for item in turn["items"]]
    paging = {"threadId": thread, "limit": limit}
    assert await pages(user, "thread/turns/list", itemsView="full", **paging) == turns[::-1]
    summaries = await pages(user, "thread/turns/list", sortDirection="asc", **paging)
    assert texts(summaries) == texts(turns)
    assert [each["item"] for each in await pages(user, "thread/items/list", **paging)] == items
    of_second = await pages(user, "thread/items/list", turnId=turns[1]["id"], **paging)
    assert [each["item"] for each in of_second] == turns[1]["items"]

    await user.turn(thread, "later")
    back = {"cursor": resumed["itemsBackwardsCursor"], "sortDirection": "desc"}
    assert (await user.call("thread/items/list", **paging, **back))["data"][0]["item"] == items[-1]
    anchor = {"turnId": turns[0]["id"], "cursor": {"type": "item", "itemId": items[0]["id"]}}
    after = await user.call("thread/items/list", **paging, **anchor)
    assert [each["item"] for each in after["data"]] == [items[1]]


async def test_a_history_too_large_for_a_reply_is_shortened_and_whole_in_pages(start_agent, model):
    user = await start_agent(limits=Limits(reply_bytes=20_000))
    thread, model.respond = await user.start_thread(), lambda _: say("x" * 6000)
    for prompt in "abcd":
        await user.turn(thread, prompt)
    page = {"initialTurnsPage": {"itemsView": "full"}}
    for method, params in (("read", {"includeTurns": True}), ("resume", page), ("fork", {})):
        opened = (await user.call(f"thread/{method}", threadId=thread, **params))["thread"]
        said = [turn["items"][1]["text"] for turn in opened["turns"]]
        assert ["bytes left out]" in text for text in said] == [True] * 4
    items = await pages(user, "thread/items/list", threadId=opened["id"], limit=100)
    assert [each["item"].get("text") for each in items] == [None, "x" * 6000] * 4
    turns = await pages(user, "thread/turns/list", threadId=thread, limit=100)
    assert [turn["items"][1]["text"] for turn in turns] == ["x" * 6000] * 4


async def test_pages_get_past_an_item_that_is_too_large_for_any_reply(start_agent, model):
    user = await start_agent(limits=Limits(reply_bytes=20_000))
    thread = await user.start_thread()
    model.reply(say("x" * 30_000))
    for prompt in "ab":
        await user.turn(thread, prompt)
    for order in ("asc", "desc"):
        items = await pages(user, "thread/items/list", threadId=thread, sortDirection=order)
        turns = await pages(user, "thread/turns/list", threadId=thread, sortDirection=order)
        assert (len(items), len(turns)) == (4, 2)
        assert [str(each).count("bytes left out]") for each in (items, turns)] == [1, 1]


@pytest.mark.parametrize(("turns", "thoughts"), [(1, 60), (45, 0)])
async def test_a_reply_that_lacks_the_oldest_items_says_so(start_agent, model, turns, thoughts):
    user = await start_agent(limits=Limits(reply_bytes=16_000))
    thread = await user.start_thread()
    for _ in range(turns):
        model.reply(*[think("hm" * 50), say("so")] * thoughts, say("ok"))
        last = await user.turn(thread, "go")
    read = (await user.call("thread/resume", threadId=thread))["thread"]["turns"]
    assert read[-1]["items"][-1] == last["items"][0]
    assert read[0]["itemsView"] == ("summary" if thoughts else "notLoaded")
    assert "thread/items/list" in (await user.notified("warning", threadId=thread))["message"]
    items = await pages(user, "thread/items/list", threadId=thread, limit=100)
    shown = user.seen("item/completed")
    assert [each["item"] for each in items] == [each["item"] for each in shown]


async def test_a_long_label_keeps_no_thread_from_being_listed(start_agent):
    user = await start_agent(limits=Limits(reply_bytes=20_000))
    await user.turn(await user.start_thread(threadSource="x" * 30_000), "go")
    (listed,) = await pages(user, "thread/list")
    assert "22000 characters left out" in listed["threadSource"]


@given(st.lists(st.text("abc", max_size=9), max_size=12), st.integers(0, 10))
def test_clipped_text_keeps_both_ends_however_it_arrives(fragments, half):
    clipped, whole = ClippedText(2 * half), "".join(fragments)
    for fragment in fragments:
        clipped.add(fragment)
    gap = f"\n[{len(whole) - 2 * half} characters left out]\n"
    ends = whole[:half] + gap + whole[len(whole) - half :]
    assert str(clipped) == (whole if len(whole) <= 2 * half else ends)
