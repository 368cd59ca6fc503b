"""What the command does to its process, and the library must not: loop, signals, log and exit."""

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import uvloop

from turngate.cli.late_certificates import put_off_certificates
from turngate.cli.log import FILE_VARIABLE, StderrLog
from turngate.protocol.errors import RpcError
from turngate.runtime.memory import keep_heaps_small
from turngate.transports.listener import ListenError

FAILED = 1
BAD_USAGE = 2
INTERRUPTED = 130
_OPEN_FILES = 65_536
_IMPORT_SECONDS = 0.5
"""How long the garbage collector stays off. Until then it would mostly search new modules."""


class UsageError(Exception):
    """The command line cannot work. The message says what to change."""


def add_folder_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-C", "--cd", default=".", type=folder, metavar="DIR", help="the folder to work in"
    )


def folder(text: str) -> str:
    """The real path of a folder that an argument names."""
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    try:
        return os.path.realpath(text)
    except FileNotFoundError:
        raise argparse.ArgumentTypeError("the current folder is gone: change to another") from None


def run(command: Callable[[], Coroutine[Any, Any, int]]) -> NoReturn:
    _fill_standard_descriptors()
    _raise_file_limit()
    keep_heaps_small()
    put_off_certificates()
    log = StderrLog(os.environ, os.environ.pop(FILE_VARIABLE, None))
    logging.basicConfig(handlers=[log], format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.captureWarnings(True)
    gc.set_threshold(20_000, 4, 80)  # a middle collection walks 120,000 objects at most
    loop = uvloop.new_event_loop()
    loop.call_later(_IMPORT_SECONDS, _start_collecting)
    try:
        status = loop.run_until_complete(command())
    except (UsageError, ListenError, RpcError, OSError) as error:
        log.say(f"turngate: {error}")
        status = BAD_USAGE if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception:
        logging.getLogger(__name__).exception("turngate failed")
        status = FAILED
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    log.finish(timeout=0.3)
    os._exit(status)  # a normal exit would wait for a pool thread that is stuck


def _start_collecting() -> None:
    """Turn the collector on, with all that exists counted as old, or a request would search it."""
    gc.freeze()
    gc.unfreeze()
    gc.enable()


def on_stop_signals(stop: Callable[[], None], on_sigterm: Callable[[], None] | None = None) -> None:
    """Call `stop` for each SIGINT and SIGTERM. A hang-up counts only as the first signal.

    `on_sigterm` takes the place of `stop` for that signal.
    """
    stopping = False

    def handle(number: int) -> None:
        nonlocal stopping
        if not (stopping and number == signal.SIGHUP):
            stopping = True
            (on_sigterm if on_sigterm and number == signal.SIGTERM else stop)()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        under_nohup = number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN
        if not under_nohup:
            asyncio.get_running_loop().add_signal_handler(number, handle, number)


def _fill_standard_descriptors() -> None:
    """Open any of descriptors 0 to 2 that is closed, or the next file would take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if sys.stdout is None:
        sys.stdout = os.fdopen(1, "w")


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
