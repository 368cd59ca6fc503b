"""The `--console` flag, which serves the status page beside a server."""

import argparse
import contextlib
import logging
from collections.abc import AsyncIterator

from turngate.server.app import AppServer, services_of

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--console",
        nargs="?",
        const=0,
        type=_port,
        metavar="PORT",
        help="serve a read-only status page on 127.0.0.1, on this port or a free one",
    )


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65_536):
        raise argparse.ArgumentTypeError(f"{text!r} is no port from 0 to 65535")
    return int(text)


@contextlib.asynccontextmanager
async def if_asked(app: AppServer, arguments: argparse.Namespace) -> AsyncIterator[None]:
    """Serves the page if the flag is set. Enter it before the server, to show the shutdown."""
    if arguments.console is None:
        yield
        return
    from turngate.status.status_page import serve_status_page

    async with serve_status_page(services_of(app), arguments.console) as link:
        log.setLevel(logging.INFO)
        log.info("the status page is at %s", link)
        yield
