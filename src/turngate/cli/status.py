"""`turngate status`: ask a running server what it is doing."""

import argparse
import asyncio
import contextlib
from collections.abc import Callable, Iterator

import msgspec
from rich.live import Live

from turngate.cli import process, remote
from turngate.cli.remote import bearer_headers, call, connected
from turngate.cli.status_view import overview
from turngate.cli.tables import PlainConsole
from turngate.cli.text import print_json
from turngate.protocol.handshake import STATUS
from turngate.protocol.status import Status

_WATCH_SECONDS = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    remote.add_arguments(parser)
    add("--watch", action="store_true", help="ask again each second")
    add("--json", action="store_true", help=f"print the result of {STATUS}, one a line")
    add("--tasks", action="store_true", help="also list the tasks, with the line that each awaits")


async def run(arguments: argparse.Namespace) -> int:
    headers = bearer_headers(arguments.token_env)
    stopped = asyncio.Event()
    async with connected(arguments.url, headers, for_status=True) as socket:
        if arguments.watch:
            process.on_stop_signals(stopped.set)
        with _display(arguments) as show:
            while not stopped.is_set():
                show(await call(socket, STATUS, {}))
                if not arguments.watch:
                    break
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stopped.wait(), _WATCH_SECONDS)
    return 0


@contextlib.contextmanager
def _display(arguments: argparse.Namespace) -> Iterator[Callable[[object], None]]:
    """Gives what shows a result. A terminal that watches has each drawn over the last."""
    console = PlainConsole()
    if arguments.json:
        yield print_json
    elif arguments.watch and console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda said: live.update(overview(_typed(said), arguments.tasks), refresh=True)
    else:
        yield lambda said: console.print(overview(_typed(said), arguments.tasks))


def _typed(result: object) -> Status:
    try:
        return msgspec.convert(result, Status)
    except msgspec.ValidationError:
        raise OSError("the server is of another release: use --json, or its own command") from None
