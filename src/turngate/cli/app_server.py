"""`turngate app-server` runs the server until a signal or the end of its input."""

import argparse
import logging
import math
import shlex
import shutil
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from turngate.cli import console_flag, process, settings, store_flag, ws_auth
from turngate.cli.bundled_ui import bundled_ui
from turngate.limits import Limits
from turngate.server.app import AppServer, services_of
from turngate.transports.listen import socket_path
from turngate.transports.listener import STDIO, UNIX

_SECONDS_AFTER_GRACE = 10
_USER_LIMITS = [name[5:] for name in Limits.__struct_fields__ if name.startswith("user_")]
log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        default=STDIO,
        metavar="URL",
        help="stdio:// (the default), ws://IP:PORT or unix://[PATH]",
    )
    parser.add_argument(
        "--shutdown-grace",
        type=seconds,
        metavar="SECONDS",
        help=f"how long running turns may go on after a signal ({Limits().turn_grace_seconds})",
    )
    parser.add_argument("--started-by", choices=["ui", "service"], help=argparse.SUPPRESS)
    store_flag.add_arguments(parser)
    parser.add_argument(
        "--advertise",
        metavar="URL",
        help="ws://HOST:PORT, where other nodes reach this one (default: as --listen)",
    )
    parser.add_argument(
        "--lease",
        type=seconds,
        default=Limits().lease_seconds,
        metavar="SECONDS",
        help="how long a silent node keeps its threads (%(default)s)",
    )
    parser.add_argument(
        "--user-limit",
        type=_user_limit,
        action="append",
        default=[],
        metavar="NAME=N",
        help=f"what each user may have at once: {', '.join(_USER_LIMITS)}",
    )
    settings.add_arguments(parser)
    ws_auth.add_arguments(parser)
    console_flag.add_arguments(parser)


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _user_limit(text: str) -> tuple[str, int]:
    name, _, number = text.replace("-", "_").partition("=")
    if name not in _USER_LIMITS or not (number.isdecimal() and int(number)):
        names = ", ".join(_USER_LIMITS)
        raise argparse.ArgumentTypeError(f"give one of {names}, and a number from 1, as turns=4")
    return f"user_{name}", int(number)


def prepare(arguments: argparse.Namespace) -> None:
    if arguments.workspaces:
        from turngate.exec.team.enclosure import gain_right_to_enter

        gain_right_to_enter()


async def run(arguments: argparse.Namespace) -> int:
    ws_auth.check(arguments)
    socket = socket_path(arguments.listen)
    private: list[Path | None] = [arguments.ws_token_file, arguments.ws_shared_secret_file, socket]
    overrides = settings.overrides(arguments.config, settings.from_flags(arguments))
    app = AppServer(
        config=overrides,
        store=store_flag.checked(arguments.store),
        limits=replace(
            _limits(arguments.shutdown_grace, arguments.lease), **dict(arguments.user_limit)
        ),
        private_paths=[path.absolute() for path in private if path],
        workspaces=arguments.workspaces,
    )
    auth = ws_auth.from_arguments(arguments, services_of(app))
    services_of(app).host.run_as_command(resumes_turns=arguments.listen != STDIO)

    if arguments.listen.startswith(UNIX):
        from turngate.cli.joining import welcome_terminals

        welcome_terminals(app, overrides, arguments.started_by)
    if arguments.started_by == "service":
        from turngate.cli.background import link_codex_socket

        if not link_codex_socket(services_of(app).home):
            log.warning("Codex's own server is running, so plain `codex` does not reach this one")

    def announce(url: str) -> None:
        if url != STDIO:
            log.setLevel(logging.INFO)
            token = " --remote-auth-token-env VARIABLE" if auth else ""
            codex = shutil.which("codex") or bundled_ui() or "codex"
            attach = shlex.join([codex, "--remote", address_for_the_ui(url)]) + token
            log.info("listening on %s\nAttach the Codex terminal UI with:\n  %s", url, attach)

    process.on_stop_signals(app.stop, on_sigterm=partial(app.stop, hand_over=True))
    async with console_flag.if_asked(app, arguments), app:
        if auth and (router := services_of(app).router) and arguments.listen == STDIO:
            router.guard(auth)  # its client needs no token, but the other nodes ask it for one
            auth = None
        await app.serve(
            arguments.listen, auth=auth, advertise=arguments.advertise, on_ready=announce
        )
    return 0


def address_for_the_ui(url: str) -> str:
    """Where the terminal UI reaches a listener. It sends a token only to loopback, or over TLS."""
    if url.startswith(UNIX):
        return url
    from turngate.transports.binding import tcp_address

    host, port = tcp_address(url)
    if host.is_unspecified:
        return f"ws://[::1]:{port}" if host.version == 6 else f"ws://127.0.0.1:{port}"
    return url if host.is_loopback else "wss://YOUR_TLS_PROXY"


def _limits(grace: float | None, lease: float) -> Limits:
    if not 1 <= lease <= 3600:
        raise process.UsageError("--lease takes 1 to 3600 seconds")
    if grace is None:
        return Limits(lease_seconds=lease)
    total = grace + _SECONDS_AFTER_GRACE
    return Limits(turn_grace_seconds=grace, shutdown_seconds=total, lease_seconds=lease)
