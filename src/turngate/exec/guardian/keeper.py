"""Sees one command through, from outside any sandbox.

A keeper holds the command's locks and placeholders for as long as any of its processes lives.
With no sandbox it is their parent. With one, that is the sandbox's first process (sandbox_init.py).
"""

import _socket
import errno
import os
import select
import time

from . import held_files, starter
from .process_tree import ProcessTree
from .starter import attempt

CLEANUP_SECONDS = 20


def keep(
    line: int,
    order: int,
    stdin: int,
    stdout: int,
    stderr: int,
    template: int | None = None,
    *network: int,
) -> bool:
    """Run an order, up to the last report. False if any of its processes could not be ended.

    It comes with its `network` if its template serves many.
    """
    stdio = [stdin, stdout, stderr]
    (_, _, env, _), locks, placeholders, cleanup = starter.load(order)
    tree = ProcessTree(line)
    held = {}
    failure = 0
    try:
        sandbox = None if template is None else _ask_for_sandbox(template)
        for path, text in locks.items():
            held_files.hold_lock(path, text)
        for path, is_file in placeholders.items():
            held[path] = held_files.hold_placeholder(path, is_file)
        if sandbox:
            _run_in(sandbox, line, order, stdio, network)
        else:
            tree.report(tree.start(order, stdio))
            tree.watch(follows_jobs=not cleanup)  # what an engine leaves is its own
    except OSError as error:
        failure = error.errno or errno.EIO
    finally:
        tree.end()
        # It ends what an engine keeps outside the tree.
        if cleanup and attempt(os.posix_spawn, cleanup[0], cleanup, env):
            tree.gone_within(CLEANUP_SECONDS)
            tree.end()
        tree.report_end()
        for path, descriptor in held.items():
            held_files.drop_placeholder(path, descriptor)
    if failure:
        tree.report(-failure)
    return not tree.reap()


def _ask_for_sandbox(template: int) -> _socket.socket:
    """A line on which a template's next sandbox will answer. It hangs up if there is none."""
    ours, theirs = _socket.socketpair()
    requests = _socket.socket(fileno=template)
    attempt(starter.send, requests, [theirs.fileno()])
    requests.close()
    theirs.close()
    return ours


def _run_in(
    sandbox: _socket.socket, line: int, order: int, stdio: list[int], network: tuple[int, ...]
) -> None:
    """Hand an order to a sandbox, and wait until that is empty. ESTALE if it is not to be had."""
    if line in select.select([sandbox.fileno(), line], [], [])[0]:
        raise OSError(errno.ECANCELED, "the server has hung up")
    answer = sandbox.recv(1000)  # its pid, or else what has gone wrong
    if not answer.isdigit():
        os.write(stdio[2], answer)
        raise OSError(errno.ESTALE, "no sandbox")
    if not attempt(starter.send, sandbox, [line, order, *stdio, *network]):
        raise OSError(errno.ESTALE, "the sandbox has ended")
    for descriptor in stdio:
        os.close(descriptor)
    try:
        failure = int(sandbox.recv(32))
    except (ConnectionError, ValueError):
        _wait_until_gone(int(answer))
    else:
        if failure:
            raise OSError(-failure, "cannot start it")


def _wait_until_gone(pid: int) -> None:
    """Wait for a sandbox's first process that was killed. It hangs up before the others end."""
    deadline = time.monotonic() + CLEANUP_SECONDS
    while attempt(os.kill, pid, 0) and time.monotonic() < deadline:
        time.sleep(0.005)
