"""Whose a thread is."""


async def test_a_thread_exists_only_for_its_owner_and_the_admins(team):
    thread = await team.alice.start_thread()
    await team.alice.turn(thread, "hello")
    (listed,) = (await team.alice.call("thread/list"))["data"]
    assert (listed["id"], listed["cwd"]) == (thread, str(team.alice.folder))
    assert (await team.bob.call("thread/list"))["data"] == []
    assert thread not in str(team.bob.messages)
    refusal = await team.bob.error("thread/read", threadId=thread)
    assert refusal["data"]["reason"] == "threadNotFound"
    assert (await team.admin.call("thread/read", threadId=thread))["thread"]["id"] == thread
