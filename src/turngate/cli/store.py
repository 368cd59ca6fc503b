"""`turngate store copy`, and the `--store` flag."""

import argparse
import logging
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from turngate.cli import settings
from turngate.cli.process import FAILED, UsageError
from turngate.protocol.errors import RpcError
from turngate.server.app import AppServer

if TYPE_CHECKING:
    from turngate.methods.services import Services
    from turngate.store.store import Store

log = logging.getLogger(__name__)
_FILE = "store.sqlite"
_PROGRESS_SECONDS = 2


def add_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        metavar="FOLDER|URL",
        help="where threads are kept: a folder, or postgresql://USER@HOST/DATABASE for many nodes",
    )


def checked(store: str | None) -> str | None:
    """Not argparse's `type`, whose errors quote the value."""
    if store == "":
        raise UsageError("the store is empty: give a folder or a URL, or leave --store out")
    if store and "://" in store:
        from turngate.store.url import DatabaseUrl

        try:
            url = DatabaseUrl(store, os.environ)
        except ValueError as error:
            raise UsageError(error) from None
        if url.holds_password:
            log.warning("`ps` shows the store's password: move it to PGPASSWORD or ~/.pgpass")
    return store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["copy"], help="run it again to bring over what is new")
    parser.add_argument("source", metavar="FROM", help=f"the folder of {_FILE}: ~/.codex/turngate")
    parser.add_argument("target", metavar="TO", help="postgresql://USER@HOST/DATABASE")


async def run(arguments: argparse.Namespace) -> int:
    from turngate.store import copy

    if "://" in arguments.source or "://" not in arguments.target:
        raise UsageError("FROM is the folder of a SQLite store, and TO a postgresql:// URL")
    folder, config = _folder(arguments.source), settings.overrides(arguments.config)
    async with (
        AppServer(store=checked(arguments.target), config=config) as target,
        AppServer(folder.parent, store=folder, config=config) as source,
    ):
        counts = await _copy_threads(source.services, target.services.store)
        pages = copy.copy_ledgers(source.services.store, target.services.store)
        records = sum([size async for size in pages])
    print(
        f"Threads: {counts['copied']:,} copied, {counts['unchanged']:,} unchanged,"
        f" {counts['left']:,} left out. Cost and import records in both stores: {records:,}."
    )
    return FAILED if counts["left"] else 0


def _folder(given: str) -> Path:
    path = Path(given).expanduser().absolute()
    if not ((folder := path.parent if path.name == _FILE else path) / _FILE).is_file():
        raise UsageError(f"there is no {_FILE} in {folder}; the default is ~/.codex/turngate")
    return folder


async def _copy_threads(source: "Services", target: "Store") -> Counter[str]:
    from turngate.store import copy

    counts, shown = Counter[str](), -float(_PROGRESS_SECONDS)
    for done, thread_id in enumerate(ids := await copy.thread_ids(source.store)):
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
