"""Chromium, headless, driven through its DevTools protocol. It can reach only 127.0.0.1."""

import asyncio
import contextlib
import os
import signal
import subprocess

import aiohttp

from tests.support.programs import require

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-port=0"),
)


class Page:
    def __init__(self, socket):
        self._socket, self._session, self.events = socket, {}, []

    async def open(self):
        target = await self.send("Target.createTarget", url="about:blank")
        self._session = await self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Log", "Runtime", "Network"):
            await self.send(f"{domain}.enable")

    async def send(self, method, **params):
        await self._socket.send_json({"id": 1, "method": method, "params": params, **self._session})
        while "id" not in (message := await self._socket.receive_json()):
            self.events.append(message)
        return message["result"]

    def seen(self, method):
        return [each["params"] for each in self.events if each["method"] == method]

    async def value(self, expression):
        found = await self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        return found["result"].get("value")

    async def until(self, expression):
        async with asyncio.timeout(30):
            while not await self.value(expression):  # noqa: ASYNC110
                await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def browser(folder):
    """`folder` gets all that it writes, a socket included, so its path must be short."""
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    process = await asyncio.create_subprocess_exec(
        *(require("chromium"), *_FLAGS, *as_root, f"--user-data-dir={folder}"),
        stderr=subprocess.PIPE,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)},
        start_new_session=True,
    )
    try:
        while not (line := await process.stderr.readline()).startswith(b"DevTools listening"):
            assert line, "Chromium did not start"
        address = line.split()[-1].decode()
        async with aiohttp.ClientSession() as session, session.ws_connect(address) as socket:
            await (page := Page(socket)).open()
            yield page
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate()
