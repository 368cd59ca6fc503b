"""One headless Chromium for all tests, driven through its DevTools protocol.

It can reach only 127.0.0.1. The fixture `page` is its one tab, and fails its test on a script error
or a breach of the content policy.
"""

import asyncio
import json
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import aiohttp
import pytest

from tests.support.programs import from_npm, require

PHONE, DESK = 390, 1280
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-port=0"),
    "--hide-scrollbars",
    # These save a process for each page, and the work of drawing the browser's own window.
    *("--renderer-process-limit=1", "--disable-site-isolation-trials", "--disable-extensions"),
    "--disable-features=BackForwardCache,RenderDocument,SpareRendererForSitePerProcess,"
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton",
    *("--force-prefers-reduced-motion", "--kiosk", "about:blank"),
)
# Orphaned, so that no test takes the browser's processes for its own leak. They end when the input
# closes, even if pytest is killed.
_UNTIL_INPUT_ENDS = 'exec 3<&0; ("$@" 3<&- & exec 2>&-; read -r _ <&3; kill -KILL 0) &'
_KEYS = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowRight": 39, "ArrowDown": 40}


class Page:
    def __init__(self, socket):
        self._socket, self._session, self.events = socket, {}, []

    async def open(self):
        while not (tabs := await self._tabs()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        self._session = await self.send("Target.attachToTarget", flatten=True, targetId=tabs[0])
        for domain in ("Log", "Runtime", "Network"):
            await self.send(f"{domain}.enable")
        await self.send("Emulation.setFocusEmulationEnabled", enabled=True)
        await self._resize(DESK, "light")

    async def close(self):
        await self.value("origin == 'null' || sessionStorage.clear()")
        await self.go("about:blank")

    async def _tabs(self):
        found = await self.send("Target.getTargets", filter=[{"type": "page"}])
        return [each["targetId"] for each in found["targetInfos"]]

    async def send(self, method, **params):
        await self._socket.send_json({"id": 1, "method": method, "params": params, **self._session})
        while "id" not in (message := await self._socket.receive_json()):
            self.events.append(message)
        if "navigated" in message.get("error", {}).get("message", ""):  # the page has reloaded
            return await self.send(method, **params)
        assert "error" not in message, message
        return message["result"]

    def seen(self, method):
        return [each["params"] for each in self.events if each["method"] == method]

    async def emulate(self, width, scheme="light"):
        """At the width of a phone, it is one: with a touch screen."""
        await self._resize(width, scheme)
        await self.drawn()

    async def _resize(self, width, scheme):
        size = {"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": width == PHONE}
        await self.send("Emulation.setDeviceMetricsOverride", **size)
        await self.send("Emulation.setTouchEmulationEnabled", enabled=width == PHONE)
        wish = {"name": "prefers-color-scheme", "value": scheme}
        await self.send("Emulation.setEmulatedMedia", features=[wish])

    async def drawn(self):
        """Waits for a frame that lays the page out, and one that draws what follows from that."""
        frame = "await new Promise(requestAnimationFrame);"
        await self.value(f"(async () => {{ {frame * 3} }})()")

    async def go(self, url):
        await self.send("Page.navigate", url=url)

    async def value(self, expression):
        """The value of some JavaScript, which has DevTools' `$` and `$$`. A promise is awaited."""
        options = {"returnByValue": True, "awaitPromise": True, "includeCommandLineAPI": True}
        found = await self.send("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in found, found["result"].get("description")
        return found["result"].get("value")

    async def until(self, expression):
        try:
            async with asyncio.timeout(30):
                while not await self.value(f"!!({expression})"):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        except TimeoutError:
            pytest.fail(f"{expression} never held. The page says:\n{await self.text('body')}")

    async def text(self, selector):
        return await self.value(f"$({json.dumps(selector)})?.innerText")

    async def texts(self, selector):
        return await self.value(f"$$({json.dumps(selector)}).map((each) => each.innerText)")

    async def says(self, selector, words):
        """Waits until the first such element has these words, and gives all its text."""
        await self.until(f"$({json.dumps(selector)})?.innerText.includes({json.dumps(words)})")
        return await self.text(selector)

    async def boxes(self, selector):
        """The `left`, `right`, `top`, `bottom`, `width` and `height` of each such element."""
        return await self.value(
            f"$$({json.dumps(selector)}).map((each) => each.getBoundingClientRect().toJSON())"
        )

    async def point_at(self, selector):
        place = await self._middle(selector)
        await self.send("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    async def click(self, selector):
        place = await self.point_at(selector)
        for kind in ("mousePressed", "mouseReleased"):
            click = {"type": kind, "button": "left", "clickCount": 1}
            await self.send("Input.dispatchMouseEvent", **click, **place)

    async def tap(self, selector):
        touches = [await self._middle(selector)]
        await self.send("Input.dispatchTouchEvent", type="touchStart", touchPoints=touches)
        await self.send("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    async def press(self, key):
        press = {"key": key, "code": key, "windowsVirtualKeyCode": _KEYS[key]}
        text = "\r" if key == "Enter" else ""
        await self.send("Input.dispatchKeyEvent", type="keyDown", text=text, **press)
        await self.send("Input.dispatchKeyEvent", type="keyUp", **press)

    async def type(self, text):
        await self.send("Input.insertText", text=text)

    async def tab_to(self, selector):
        for _ in range(40):
            await self.press("Tab")
            if await self.value(f"document.activeElement.matches({json.dumps(selector)})"):
                return
        pytest.fail(f"Tab does not reach {selector}")

    async def accessibility_faults(self):
        """What axe-core finds, of any impact: each rule with the elements that break it."""
        if not await self.value("'axe' in window"):
            await self.value(Path(from_npm("axe-core/axe.min.js")).read_text() + ";0")
        rules = {"target-size": {"enabled": True}}
        options = json.dumps({"resultTypes": ["violations"], "preload": False, "rules": rules})
        found = await self.value(f"axe.run({options}).then((result) => result.violations)")
        return {each["id"]: [node["html"] for node in each["nodes"]] for each in found}

    async def _middle(self, selector):
        await self.value(f"$({json.dumps(selector)}).scrollIntoViewIfNeeded()")
        box = (await self.boxes(selector))[0]
        return {"x": box["left"] + box["width"] / 2, "y": box["top"] + box["height"] / 2}


@pytest.fixture(scope="session")
def chromium():
    """The address of its DevTools protocol."""
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = "sh", "-c", _UNTIL_INPUT_ENDS, "sh", require("chromium"), *_FLAGS, *as_root
    with (
        # It holds a socket, so its path must be short.
        tempfile.TemporaryDirectory(prefix="tg", dir="/tmp") as folder,
        subprocess.Popen(
            [*command, f"--user-data-dir={folder}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder},
            start_new_session=True,
        ) as shell,
    ):
        shell.wait()
        while not (line := shell.stderr.readline()).startswith(b"DevTools listening"):
            assert line, "Chromium did not start"
        log_reader = threading.Thread(target=shell.stderr.read, daemon=True)
        log_reader.start()
        yield line.split()[-1].decode()
        shell.stdin.close()
        log_reader.join()


@pytest.fixture
async def page(chromium):
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(chromium, max_msg_size=0) as socket,
    ):
        await (page := Page(socket)).open()
        yield page
        await page.close()
    assert page.seen("Runtime.exceptionThrown") == []
    assert [e for e in page.seen("Log.entryAdded") if e["entry"]["source"] == "security"] == []
