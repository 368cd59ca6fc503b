"""`turngate store copy` and `turngate store recover`."""

import argparse
import asyncio
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from turngate.cli import settings, store_flag
from turngate.cli.process import FAILED, UsageError
from turngate.cli.text import explicit
from turngate.config.home import Home
from turngate.protocol.errors import RpcError
from turngate.protocol.policy import ReadOnly
from turngate.server.app import AppServer, services_of
from turngate.services import Services
from turngate.store import copy
from turngate.store.keys import KeyFolder
from turngate.store.recover import UNKNOWN_OWNER, Recovery, recover
from turngate.store.sqlite_file import FILE_NAME
from turngate.store.store import Store
from turngate.threads.settings import Settings
from turngate.user_home import expand_home, user_home

_PROGRESS_SECONDS = 2
_ROWS = {
    "threads": "records of threads",
    "turns": "turns' times and outcomes",
    "items": "items",
    "context": "entries of the model's history",
    "metadata": "labels",
    "agendas": "goals",
    "queue": "queued prompts",
    "requests": "cost records",
    "users": "users",
    "thread_owners": "notes on whose a thread is",
    "charges": "charges to budgets",
    "audit": "entries of the audit trail",
    "settlements": "billed costs",
    "imports": "histories of imports",
    "import_parts": "results of imports",
    "imported_sessions": "bookmarks in imported chats",
    "rollouts": "notes on Codex's own threads",
}
"""What the rows of each table are to a user."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=["copy", "recover"],
        help="`copy FOLDER URL` brings over what is new each time that it runs; `recover [FOLDER]`"
        " makes a new store of all that is readable, and keeps the damaged one",
    )
    parser.add_argument(
        "source", nargs="?", metavar="FOLDER", help=f"the folder of {FILE_NAME}: ~/.codex/turngate"
    )
    parser.add_argument("target", nargs="?", metavar="URL", help="postgresql://USER@HOST/DATABASE")


async def run(arguments: argparse.Namespace) -> int:
    return await (_copy if arguments.action == "copy" else _recover)(arguments)


async def _copy(arguments: argparse.Namespace) -> int:
    if "://" not in (arguments.target or "") or "://" in arguments.source:
        raise UsageError("copy takes the folder of a SQLite store, and then a postgresql:// URL")
    folder = _folder(arguments.source)
    config = settings.overrides(arguments.config)
    async with (
        AppServer(store=store_flag.checked(arguments.target), config=config) as target,
        AppServer(_home_of(folder), store=folder, config=config) as source,
    ):
        await copy.copy_users(services_of(source).store, services_of(target).store)
        counts = await _copy_threads(services_of(source), services_of(target).store)
        pages = copy.copy_ledgers(services_of(source).store, services_of(target).store)
        records = sum([size async for size in pages])
    print(
        f"Threads: {counts['copied']:,} copied, {counts['unchanged']:,} unchanged,"
        f" {counts['left']:,} left out. Cost and import records in both stores: {records:,}."
    )
    return FAILED if counts["left"] else 0


def _folder(given: str) -> Path:
    path = Path(expand_home(given, user_home(os.environ))).absolute()
    folder = path.parent if path.name == FILE_NAME else path
    if not (folder / FILE_NAME).is_file():
        raise UsageError(f"there is no {FILE_NAME} in {folder}; the default is ~/.codex/turngate")
    return folder


def _home_of(folder: Path) -> Path | None:
    """The home whose own store this is. None stands for the user's, which has any other's keys."""
    signs = folder / "keys", folder.parent / "config.toml", folder.parent / "sessions"
    return folder.parent if folder.name == "turngate" and any(map(Path.exists, signs)) else None


async def _copy_threads(source: Services, target: Store) -> Counter[str]:
    counts = Counter[str]()
    shown = -float(_PROGRESS_SECONDS)
    ids = await source.store.thread_ids()
    for done, thread_id in enumerate(ids):
        if time.monotonic() > shown + _PROGRESS_SECONDS:
            print(f"{done:,} of {len(ids):,} threads", file=sys.stderr)
            shown = time.monotonic()
        try:
            # Only Codex's file may have its history.
            await source.codex_threads.fetch(thread_id, True)
            counts[await copy.copy_thread(source.store, target, thread_id)] += 1
        except RpcError as error:
            if error.reason == "storeFailed":
                raise
            print(f"Left out: {error.message}", file=sys.stderr)
            counts["left"] += 1
    return counts


async def _recover(arguments: argparse.Namespace) -> int:
    if arguments.target or "://" in (arguments.source or ""):
        raise UsageError("recover takes one folder at most; restore PostgreSQL from its backup")
    folder = _folder(arguments.source or str(Home(None, os.environ).state))
    keys = KeyFolder(Home(_home_of(folder), os.environ).state)
    recovery = await asyncio.to_thread(recover, folder, keys, _cautious_settings)
    print(explicit("\n".join(_report(recovery))))
    return 0


def _cautious_settings(cwd: str, model: str, provider: str) -> bytes:
    cautious = Settings(
        cwd=cwd,
        model=model,
        model_provider=provider,
        approval_policy="on-request",
        approvals_reviewer="user",
        sandbox_policy=ReadOnly(),
    )
    return msgspec.json.encode(cautious)


def _report(recovery: Recovery) -> Iterator[str]:
    names, losses, kept_in = recovery
    yield f"Threads in the new store: {len(names):,}."
    for thread_id, lost in sorted(losses.named.items()):
        if lost["threads"] and thread_id not in names:
            yield f"Lost: all of thread {thread_id}."
            continue
        parts = [
            f"{_ROWS[table]}: {count:,}" for table, count in lost.items() if table != "threads"
        ]
        if lost["threads"]:
            parts.append("its record, so check its name and settings")
        name = " ".join(names.get(thread_id, "deleted").split())[:50]
        place = f" of thread {thread_id} ({name})" if thread_id else ""
        yield f"Lost{place}: {'; '.join(parts)}."
    if unnamed := [_ROWS[table] for table in losses.unnamed if table in _ROWS]:
        yield f"Perhaps lost, with no trace of how many: {', '.join(unnamed)}."
    if any(lost["thread_owners"] for each, lost in losses.named.items() if each in names):
        yield f"A thread whose owner is lost now belongs to {UNKNOWN_OWNER}. Admins can read it."
    if losses.may_have_revived:
        yield "Some of what had been deleted may be back."
    if not (losses.named or unnamed):
        yield "Nothing is lost."
    yield f"The old files are in {kept_in}. Delete it once you are content."
