"""Asking for the status, and picking it apart."""

import asyncio

STATUS = "turngate/status"


async def status_when(client, matches):
    """The status sends no notification, so this polls."""
    async with asyncio.timeout(20):
        while not matches(status := await client.call(STATUS)):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return status


async def status_saying(client, words):
    return await status_when(client, lambda status: words in said(status))


def said(status):
    return "\n".join(each["text"] for each in status["findings"])


def worker(status, name):
    return next((each for each in status["workers"] if each["name"] == name), {})


def fates(status, name):
    return [(each["state"], each["reason"]) for each in status["recent"] if each["name"] == name]
