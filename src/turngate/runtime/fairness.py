"""Lets the event loop serve others between the long steps of one task."""

import asyncio

_PASSES = 4
"""A request is read in one pass of the loop, run in the next, and answered in the third."""


async def let_others_reply() -> None:
    """Wait until a quick request that has arrived by now can have been answered."""
    for _ in range(_PASSES):
        await asyncio.sleep(0)
