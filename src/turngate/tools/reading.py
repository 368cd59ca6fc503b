"""`read_file` and `view_image`. The server reads for them, so it applies the sandbox's rules."""

import contextlib
import difflib
import os
import shlex
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from turngate.exec.files import is_folder
from turngate.protocol.changes import CommandAction, ListFilesAction, ReadAction
from turngate.protocol.items import CommandExecution, ImageView
from turngate.providers.history import Image, Part
from turngate.text import encodable
from turngate.threads.images import IMAGE_SIGNATURES, image_url
from turngate.tools.authorize import authorize_read
from turngate.tools.call import ActiveCall
from turngate.tools.context import TurnContext
from turngate.tools.patch import MAX_FILE_BYTES, as_shown, is_binary, split_text
from turngate.tools.tool import tool
from turngate.turns.errors import ToolError

_MOST_CHARS = 40_000
_LONGEST_LINE_CHARS = 2000
_NOTE_CHARS = 100
"""Room for the note that says how to read on."""
_MOST_NAMES_COMPARED = 2000
_NAMES_SUGGESTED = 10


async def read_file(
    call: ActiveCall,
    path: str,
    offset: Annotated[int, Meta(ge=0, description="The first line to read, from 1.")] = 1,
    limit: Annotated[int, Meta(ge=1, description="How many lines.")] = 2000,
) -> str:
    """Read a text file, with a number before each line, or list a folder."""
    context = call.context
    named = context.path(path)
    command = shlex.join([call.name, encodable(named)])
    action: CommandAction = ReadAction(command, encodable(named.name), encodable(named))
    if await context.filesystem.run(is_folder, context.environment, named):
        action = ListFilesAction(command, encodable(named))
    item = CommandExecution(call.id, command, context.turn.settings.cwd, command_actions=[action])
    shown = context.turn.start(item)
    try:
        real = await authorize_read(call, named)
        first = max(offset, 1)
        wanted = range(first, first + limit)
        text = await context.filesystem.run(_read, call, real, name=path, wanted=wanted)
    except ToolError as error:
        item.aggregated_output = str(error)
        item.exit_code = 1
        raise
    else:
        item.aggregated_output = text
        item.exit_code = 0
        item.status = "completed"
    finally:
        shown.complete()
    return text


async def view_image(call: ActiveCall, path: str) -> list[Part]:
    """Look at a PNG, JPEG, GIF or WebP file."""
    named = call.context.path(path)
    real = await authorize_read(call, named)
    try:
        url = await call.context.thread.images.read(
            partial(image_url, real, call.context.environment), call.context.filesystem
        )
    except (OSError, ValueError) as error:
        raise ToolError(str(error)) from None
    call.context.turn.start(ImageView(call.id, str(named))).complete()
    return [Image(url)]


READ_FILE = tool(read_file, parallel=True)
VIEW_IMAGE = tool(view_image, parallel=True)


def _read(call: ActiveCall, real: Path, *, name: str, wanted: range) -> str:
    context = call.context
    room = min(call.output_chars, _MOST_CHARS) - _NOTE_CHARS
    try:
        status = None
        with contextlib.suppress(NotADirectoryError):
            status = context.environment.stat(real)
        if status and status.kind == "folder":
            names = _names_in(context, real)
            chosen = names[wanted.start - 1 : wanted.stop - 1]
            folders = sum(name.endswith("/") for name in names)
            counts = f"Files: {len(names) - folders}, folders: {folders}"
            page = _page(chosen, wanted.start, total=len(names), room=room - len(counts))
            return f"{counts}\n{page}".rstrip("\n")
        if not status:
            raise ToolError(f"{name} does not exist.{_neighbours(context, real)}")
        if status.kind != "file":  # before the open, which a device may act on
            raise ToolError(f"{name} is not a regular file. Use a command for it.")
        data = context.environment.read(real, MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ToolError(f"Cannot read {name}: {error.strerror or error}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB. Read a part by command.")
    if IMAGE_SIGNATURES.match(data):
        raise ToolError(f"{name} is an image. Use view_image for it.")
    if is_binary(data):
        raise ToolError(f"{name} is binary or UTF-16. Use a command for it.")
    lines = split_text(data).lines
    numbered = map(_numbered, wanted, lines[wanted.start - 1 : wanted.stop - 1])
    return _page(numbered, wanted.start, total=len(lines), room=room) or "It is empty."


def _numbered(number: int, line: str) -> str:
    rest = len(line) - _LONGEST_LINE_CHARS
    cut = f"[{rest} more characters in this line]" if rest > 0 else ""
    return f"{number}\t{as_shown(line[:_LONGEST_LINE_CHARS])}{cut}"


def _page(lines: Iterable[str], first: int, *, total: int, room: int) -> str:
    """As many of the lines as there is room for, but at least one, and where the rest begins."""
    if first > max(total, 1):
        raise ToolError(f"The offset is past the end: the last line is {total}.")
    page: list[str] = []
    for line in lines:
        room -= len(line) + 1
        if page and room < 0:
            break
        page.append(line)
    if (following := first + len(page)) <= total:
        page.append(f"[{total} lines in all. Read on with offset={following}.]")
    return "\n".join(page)


def _names_in(context: TurnContext, folder: Path) -> list[str]:
    """What a command would find in a folder. The name of a folder ends with a slash."""
    entries = context.environment.list_folder(folder)
    names = [name + "/" * (kind == "folder") for name, kind in entries.items()]
    if context.sandbox:
        shows = context.sandbox.layout().secrecy.shows
        names = [name for name in names if shows(os.path.join(folder, name.rstrip("/")))]
    return sorted(map(encodable, names))


def _neighbours(context: TurnContext, missing: Path) -> str:
    """A sentence with the names most like a missing one, if they need no approval to be told."""
    steps = (missing, *missing.parents)
    step = next((each for each in steps if is_folder(context.environment, each.parent)), None)
    if not step or context.must_ask_to_read(step.parent):
        return ""
    try:
        names = _names_in(context, step.parent)[:_MOST_NAMES_COMPARED]
    except OSError:
        return ""
    alike = difflib.get_close_matches(step.name[:255], names, _NAMES_SUGGESTED, cutoff=0)
    more = ", and more" if len(names) > len(alike) else ""
    return f" {encodable(step.parent)} has: {', '.join(alike) or 'nothing'}{more}"
