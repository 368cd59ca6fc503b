"""`turngate import`: detect, ask and import, through the same methods that any client uses."""

import argparse
import asyncio
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec
from rich import box
from rich.table import Table

from turngate.cli import process, settings
from turngate.cli.tables import PlainConsole
from turngate.cli.text import STDERR, STDOUT, one_line, write_all
from turngate.protocol import imports as wire
from turngate.protocol.errors import RpcError
from turngate.runtime import Supervisor
from turngate.server.app import AppServer, services_of
from turngate.server.client import Client
from turngate.server.client_events import Events

_Row = tuple[str, ...]
_SOURCES = {"claude": "Claude Code", "cursor": "Cursor"}
_NOUNS: dict[wire.ItemType, str] = {
    "CONFIG": "Settings",
    "SKILLS": "Skills",
    "AGENTS_MD": "Instructions",
    "PLUGINS": "Plugins",
    "MCP_SERVER_CONFIG": "MCP servers",
    "SUBAGENTS": "Subagents",
    "HOOKS": "Hooks",
    "COMMANDS": "Commands",
    "SESSIONS": "Chats",
    "MEMORY": "Memory",
}
_NEED_TRUST = ("CONFIG", "MCP_SERVER_CONFIG", "HOOKS")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="source", choices=_SOURCES, default="claude", help="(default: claude)")
    add("--dry-run", action="store_true", help="only show what there is to import")
    add("-y", "--yes", action="store_true", help="import without asking")


async def run(arguments: argparse.Namespace) -> int:
    source = arguments.source
    app = AppServer(config=settings.overrides(arguments.config))
    async with app, app.connect(name="turngate-import") as client:
        params = wire.DetectParams(
            include_home=True,
            cwds=[os.getcwd()],
            max_session_age_days=sys.maxsize,
            max_sessions=sys.maxsize,
            migration_source=source,
        )
        found = await client.call("externalAgentConfig/detect", params)
        items = msgspec.convert(found, wire.DetectResult).items
        if not items:
            write_all(STDOUT, f"There is nothing new to import from {_SOURCES[source]}.\n")
            return 0
        _print_table(f"Found in {_SOURCES[source]}", "Details", map(_found, items))
        if arguments.dry_run or not (arguments.yes or await asyncio.to_thread(_agreed)):
            write_all(STDOUT, "Nothing was imported.\n")
            return 0
        results = await _import(client, items, source)
        if results is None:
            write_all(STDERR, "Stopping soon. Run `turngate import` again for what is left.\n")
            return process.INTERRUPTED
        successes = [each for result in results for each in result.successes]
        failures = [each for result in results for each in result.failures]
        _print_results(successes, failures)
        write_all(STDOUT, "".join([f"{step}\n" for step in await _next_steps(app, successes)]))
    return process.FAILED if any(each.failure_stage != wire.LEFT_OUT for each in failures) else 0


def _agreed() -> bool:
    if not os.isatty(0):
        raise process.UsageError("nothing was imported, as there is no terminal to ask; add --yes")
    write_all(STDERR, "Import all of this? [y/N] ")
    return os.read(0, 4096).strip().lower() in (b"y", b"yes")


async def _import(
    client: Client, items: list[wire.MigrationItem], source: str
) -> list[wire.TypeResult] | None:
    """Runs the import and shows its progress. Returns None if a signal ends the wait."""
    with client.listen() as events:
        await client.call("externalAgentConfig/import", wire.ImportParams(items, source))
        chats = sum(len(item.details.sessions) for item in items if item.details)
        tasks = Supervisor("import")
        following = tasks.spawn("progress", _follow(events, chats))
        process.on_stop_signals(tasks.cancel)
        await asyncio.wait([following])
    return None if following.cancelled() else following.result()


async def _follow(events: Events, chats: int) -> list[wire.TypeResult] | None:
    done = 0
    async for event in events:
        if event["method"] not in (wire.ImportProgress.method, wire.ImportCompleted.method):
            continue
        results = msgspec.convert(event["params"], wire.ImportProgress).item_type_results
        if event["method"] == wire.ImportCompleted.method:
            return results
        for result in results:
            count = str(len(result.successes))
            if result.item_type == "SESSIONS":
                done += 1
                count = f"{done} of {chats}"
            await asyncio.to_thread(write_all, STDERR, f"{_NOUNS[result.item_type]}: {count}\n")
    return None


def _found(item: wire.MigrationItem) -> _Row:
    given = item.details or wire.Details()
    named = *given.skills, *given.mcp_servers, *given.subagents, *given.hooks, *given.commands
    names = [*(each.name for each in named), *given.memory]
    names += [f"{name}@{at.marketplace_name}" for at in given.plugins for name in at.plugin_names]
    names += [f"{len(given.sessions)} in all"] if given.sessions else []
    return _row(item, *filter(None, [", ".join(names), item.description]))


def _print_results(successes: list[wire.Success], failures: list[wire.Failure]) -> None:
    imported: dict[_Row, list[str]] = {}
    for each in successes:
        imported.setdefault(_row(each), []).append(each.source or "")
    chats = _NOUNS["SESSIONS"]
    rows = (
        (*key, str(len(names)) if key[0] == chats else ", ".join(names))
        for key, names in imported.items()
    )
    _print_table("Imported", "Details", rows)
    whole = (_row(each, each.message) for each in failures if each.failure_stage == wire.LEFT_OUT)
    _print_table("Left out", "Reason", [*whole, *_parts_left_out(successes)])
    failed = (each for each in failures if each.failure_stage != wire.LEFT_OUT)
    _print_table("Failed", "Reason", (_row(each, _why(each)) for each in failed))


def _why(failure: wire.Failure) -> str:
    source = failure.source or ""
    return failure.message if source in failure.message else f"{source}: {failure.message}"


def _parts_left_out(successes: list[wire.Success]) -> Iterator[_Row]:
    """Rows for what was dropped from imported items. Nearly every chat has some: those add up."""
    counts: Counter[_Row] = Counter()
    for each in successes:
        for note in each.left_out:
            if each.item_type == "SESSIONS" and (counted := re.fullmatch(r"(.*): (\d+)", note)):
                counts[_row(each, counted[1])] += int(counted[2])
            else:
                yield _row(each, f"{each.source}: {note}")
    yield from ((*row[:-1], f"{row[-1]}: {count}") for row, count in counts.items())


async def _next_steps(app: AppServer, successes: list[wire.Success]) -> list[str]:
    steps = []
    for cwd in {each.cwd for each in successes if each.item_type in _NEED_TRUST and each.cwd}:
        try:
            layers = (await services_of(app).config.load(cwd)).layers
        except RpcError as error:
            steps.append(f"Next, repair your configuration: {one_line(error.message)}")
            continue
        if any(layer.disabled_reason for layer in layers):
            steps.append(
                "Next, run `turngate trust`: until then, this project's .codex is ignored."
            )
    if any(each.item_type in ("HOOKS", "PLUGINS") for each in successes):
        steps.append("No imported hook runs until you trust it: type /hooks in the terminal UI.")
    return steps


def _row(about: wire.MigrationItem | wire.Success | wire.Failure, *lines: str) -> _Row:
    in_project = about.cwd and about.item_type != "SESSIONS"
    return _NOUNS[about.item_type], "project" if in_project else "home", *lines


def _print_table(title: str, heading: str, rows: Iterable[_Row]) -> None:
    table = Table(title, "Where", box=box.SIMPLE, show_edge=False, pad_edge=False)
    table.add_column(heading, overflow="fold")
    for noun, where, *lines in rows:
        table.add_row(noun, where, "\n".join(map(one_line, lines)))
    if table.row_count:
        PlainConsole().print(table, "")
