"""The tools that edit. The server writes the files itself, so it applies the sandbox's rules."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

from turngate.exec.sandbox.layout import Layout
from turngate.filesystem import in_pool
from turngate.protocol.items import FileChange
from turngate.protocol.questions import FileChangeApproval
from turngate.runtime import exclusive
from turngate.threads.open_item import OpenItem
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext, check_in_place
from turngate.tools.hooked import require_approval
from turngate.tools.patch import (
    FileSection,
    PatchError,
    PatchPlan,
    Replacement,
    replacement_in,
    whole_file,
)
from turngate.tools.tool import about, tool
from turngate.tools.uninterrupted import run_to_end
from turngate.turns.approvals import ApprovalSpec
from turngate.turns.errors import ToolError

T = TypeVar("T")
_Patch = str | Callable[[], FileSection]
"""The text of a patch, or what makes its one section off the event loop."""

_CLOCK_TICK_SECONDS = 0.02
"""How far the time of a file may lag behind the clock."""
_FORMAT = """The whole patch, like this:
*** Begin Patch
*** Add File: notes/new.txt
+each line of a new file
*** Update File: src/app.py
*** Move to: src/main.py
@@ def greet():
     a line of context
-    a line to remove
+    a line to add
*** Delete File: old.txt
*** End Patch
`Move to` is optional. Start each hunk with @@, and give enough context to make it unique.
Copy context and removed lines exactly, with their indentation."""


async def apply_patch(call: ActiveCall, input: Annotated[str, about(_FORMAT)]) -> str:
    """Create, change, move or delete files, all or none."""
    return await edit(call, input, call.context.path(""))


async def edit_file(
    call: ActiveCall,
    path: str,
    old_string: Annotated[str, about("Exact text of the file, without line numbers.")],
    new_string: str,
    replace_all: bool = False,
) -> str:
    """Replace a string in a file. It must occur only once, unless replace_all is set."""
    replacement = Replacement(old_string, new_string, everywhere=replace_all)
    section = partial(replacement_in, _expanded(call, path), replacement)
    return await edit(call, section, call.context.path(""))


async def write_file(call: ActiveCall, path: str, content: str) -> str:
    """Create a file, or replace all of its content."""
    section = partial(whole_file, _expanded(call, path), content)
    return await edit(call, section, call.context.path(""))


APPLY_PATCH = tool(apply_patch)
EDIT_FILE = tool(edit_file)
WRITE_FILE = tool(write_file)


def _expanded(call: ActiveCall, path: str) -> str:
    return str(call.context.path(path)) if path.startswith("~/") else path


async def edit(call: ActiveCall, patch: _Patch, cwd: Path) -> str:
    """Plan a change, get it approved if it needs that, apply it and show it."""
    # This loads the planner, which a worker thread inside a user's enclosure must not do.
    from turngate.tools.patch import plan_patch

    context = call.context
    if context.read_only:
        raise ToolError("Files cannot be changed while you plan or review.")
    await context.patch_recovery.before_work(context.thread.warn)
    gone = await context.check_folders(lambda gone: gone)
    planning = partial(_plan, context, patch, cwd, gone=gone, plan_patch=plan_patch)
    plan, outside = await _in_own_thread(context, planning)
    return await carry_out(call, plan, outside)


async def carry_out(call: ActiveCall, plan: PatchPlan, outside: list[Path]) -> str:
    """Show a plan, get it approved if it needs that, and apply it."""
    context = call.context
    shown = context.turn.start(FileChange(call.id, plan.changes))
    try:
        if outside or context.approvals.asks_inside_sandbox:
            await require_approval(call, _approval_spec(call, shown.item, plan, outside=outside))
        await call.begin()
        await run_to_end(context.thread, "patch", _apply(context, plan, shown))
    finally:
        shown.complete()
    return f"Done:\n{plan.summary}"


def _plan(
    context: TurnContext,
    patch: _Patch,
    cwd: Path,
    *,
    gone: list[Path],
    plan_patch: Callable[..., PatchPlan],
) -> tuple[PatchPlan, list[Path]]:
    """The plan, and those of its targets that the sandbox does not let a command write."""
    check_in_place(cwd, gone)
    layout = context.sandbox.layout() if context.sandbox else None
    read_outside = []

    def may_read(real: Path) -> bool:
        check_in_place(real, gone)  # every target is read before it is written
        if context.must_ask_to_read(real):
            read_outside.append(real)
        return not layout or layout.may_read(real)

    admits_link = partial(context.place.admits_link, context.config)
    try:
        asked = patch if isinstance(patch, str) else patch()
        plan = plan_patch(asked, cwd, may_read, files=context.environment, admits_link=admits_link)
    except PatchError as error:
        if read_outside:  # the reason may quote a file that nobody was asked about
            raise ToolError(f"The patch does not apply. Read {read_outside[0]} first.") from None
        raise ToolError(str(error)) from None
    return plan, outside_sandbox(context, plan, layout)


def outside_sandbox(context: TurnContext, plan: PatchPlan, layout: Layout | None) -> list[Path]:
    """The targets that need an approval. Raises `ToolError` if none could allow them. It blocks."""
    outside = [path for path in plan.targets if layout and not layout.may_write(path)]
    if outside and not context.config.requirements.allows_sandbox("danger-full-access"):
        raise ToolError(f"The administrator's requirements do not allow writing {outside[0]}.")
    return outside


def _approval_spec(
    call: ActiveCall, item: FileChange, plan: PatchPlan, *, outside: list[Path]
) -> ApprovalSpec:
    cwd = call.context.turn.settings.cwd
    reason = f"The sandbox does not allow writing {outside[0]}." if outside else None
    request = FileChangeApproval(**call.approval_fields(), reason=reason)
    action = {"type": "applyPatch", "cwd": cwd, "files": [*map(str, plan.edits)]}
    return ApprovalSpec(
        request=request,
        action=action,
        effect=[action, item.changes],
        switch="sandbox_approval",
        keys=frozenset(plan.edits),
        is_inside_sandbox=not outside,
        item=item,
    )


async def _apply(context: TurnContext, plan: PatchPlan, shown: OpenItem[FileChange]) -> None:
    """Apply the plan once no other patch has its files. Raises `ToolError` if it fails."""

    def work() -> str:
        since = time.time() - _CLOCK_TICK_SECONDS
        context.environment.write(plan)
        if context.sandbox and context.sandbox.is_on_disk:
            context.sandbox.own_work.begin({*map(str, plan.edits)}, since)()
        context.diff.add(plan)
        return context.diff.render()

    async with contextlib.AsyncExitStack() as queues:
        # Every patch takes its files in the same order, so none can wait for one that waits for it.
        for path in sorted(plan.edits):
            place = context.scheduler.hold("patch", exclusive("file", path), context.thread.tasks)
            await queues.enter_async_context(place)
        try:
            diff = await _in_own_thread(context, work)
        except (PatchError, OSError) as error:
            raise ToolError(str(error)) from None
    shown.item.status = "completed"
    await context.keep_diff(plan.edits)
    shown.complete()
    context.diff_updates.patched(diff, sum(len(change.diff) for change in plan.changes))


async def _in_own_thread(context: TurnContext, work: Callable[[], T]) -> T:
    """Runs blocking work outside the default pool, which a few large patches would fill."""
    pool = context.filesystem.new_pool(1, "turngate-patch")
    try:
        return await in_pool(pool, work)
    finally:
        pool.shutdown(wait=False)
