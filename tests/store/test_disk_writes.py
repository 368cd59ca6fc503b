"""How much a turn writes to a SQLite store."""


async def test_a_turn_of_2_kb_adds_under_48_kb_to_the_log(start_agent, home):
    user = await start_agent()
    thread, wal = await user.start_thread(), home / "turngate" / "store.sqlite-wal"
    await user.turn(thread, "hello")
    before = wal.stat().st_size
    for _ in range(10):
        await user.turn(thread, "x" * 2000)
    assert 2000 < (wal.stat().st_size - before) / 10 < 48 << 10
