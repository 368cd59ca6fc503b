"""What a model and a person do in these tests."""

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


async def assert_fits_and_is_accessible(page):
    faults = await page.accessibility_faults()
    assert not faults, faults
    overflows = "(each) => each.scrollWidth > each.clientWidth"
    assert await page.value(f"$$('html, #threads, #scroller, .scrolls').some({overflows})") is False
