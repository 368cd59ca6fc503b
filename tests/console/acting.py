"""What a model and a person do in these tests."""

import contextlib

from turngate.testing import call

APPROVAL = "item/commandExecution/requestApproval"


def escalated(command, why="It must write."):
    return call(
        "exec_command", cmd=command, sandbox_permissions="require_escalated", justification=why
    )


def patch(*lines):
    return call("apply_patch", input="\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


async def ready_button(page, name, words):
    """The selector of a button on the question with these words, once it takes a press."""
    await page.says(".question", words)
    selector = f".question [name={name}][aria-disabled=false]"
    await page.until(f"$('{selector}')")
    return selector


async def choose(page, name, words):
    await page.click(await ready_button(page, name, words))


@contextlib.asynccontextmanager
async def requests_held(page):
    """What the page sends in the block reaches the server after it, as on a bad line."""
    await page.value(
        """window.held = { send: WebSocket.prototype.send, calls: [] };
        WebSocket.prototype.send = function (text) { held.calls.push([this, text]); }"""
    )
    yield
    await page.value(
        """WebSocket.prototype.send = held.send;
        held.calls.forEach(([socket, text]) => socket.send(text))"""
    )


async def assert_fits_and_is_accessible(page):
    faults = await page.accessibility_faults()
    assert not faults, faults
    overflows = "(each) => each.scrollWidth > each.clientWidth"
    assert await page.value(f"$$('html, #threads, #scroller, .scrolls').some({overflows})") is False
