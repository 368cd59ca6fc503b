"""The server's side of guardian.py: starts it on first need and hands it commands."""

import asyncio
import contextlib
import marshal
import os
import socket
import subprocess
import sys
import termios
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from turngate.exec.command import Bubblewrap, Launch, Preparation
from turngate.exec.process import Process, Stream

_PROGRAM = str(Path(__file__).with_name("guardian.py"))


class Guardian:
    """The running guardian program, which is started again if it has died."""

    def __init__(self, environ: Mapping[str, str], notes: str, will: Sequence[str]) -> None:
        """If the server dies with a file in the folder `notes`, the guardian runs `will`."""
        self._arguments = [notes, *will]
        self._env = {name: environ[name] for name in ("LD_LIBRARY_PATH",) if name in environ}
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    async def prepare(self, preparation: Preparation) -> Process:
        """Have a keeper get ready. The caller must `start` the process or `release` it."""
        with contextlib.ExitStack() as sent, contextlib.ExitStack() as on_failure:
            process, descriptors = _connect(preparation, sent)
            on_failure.callback(process.release)
            await self.send(descriptors)
            on_failure.pop_all()
        return process

    async def send(self, descriptors: Sequence[int], errand: bytes = b".") -> None:
        """Hand over one command's descriptors, or those of an errand."""
        if self._running and self._running[0].poll() is not None:
            self._running[1].close()
            self._running = None
        self._running = self._running or self._start()
        _, channel = self._running
        while True:
            with contextlib.suppress(BlockingIOError):
                socket.send_fds(channel, [errand], descriptors)
                return
            await asyncio.sleep(0.005)  # hundreds of commands are ahead of this one

    async def close(self) -> None:
        """End the guardian. Call it when every command has ended."""
        if self._running:
            process, channel = self._running
            self._running = None
            with channel:
                channel.shutdown(socket.SHUT_WR)
                try:
                    with contextlib.suppress(TimeoutError, ConnectionError):
                        async with asyncio.timeout(0.2):
                            await asyncio.get_running_loop().sock_recv(channel, 1)
                finally:
                    process.kill()
                    process.wait()

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours).setblocking(False)
            # Popen uses vfork, where uvloop's own spawn would copy the server.
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", _PROGRAM, *self._arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=self._env,
                start_new_session=True,
            )
            on_failure.pop_all()
        return process, ours


def _connect(preparation: Preparation, sent: contextlib.ExitStack) -> tuple[Process, list[int]]:
    """Both ends of a command: ours, and the descriptors for its keeper, which `sent` closes."""

    def theirs(descriptor: int) -> int:
        sent.callback(os.close, descriptor)
        return descriptor

    def ours(descriptor: int) -> int:
        on_failure.callback(os.close, descriptor)
        os.set_blocking(descriptor, False)
        return descriptor

    def output(stream: Stream) -> int:
        reading, writing = os.pipe()
        outputs[ours(reading)] = stream
        return theirs(writing)

    outputs: dict[int, Stream] = {}
    stdin = None
    tty = None
    with contextlib.ExitStack() as on_failure:
        if preparation.tty:
            master, slave = os.openpty()
            tty = ours(master)
            stdio = [theirs(slave)] * 3
            termios.tcsetwinsize(tty, preparation.tty)
            stdin = ours(os.dup(tty))
            outputs[ours(os.dup(tty))] = "stdout"
        else:
            if preparation.stdin:
                reading, writing = os.pipe()
                stdin = ours(writing)
            else:
                reading = os.open(os.devnull, os.O_RDONLY)
            stdio = [theirs(reading), output("stdout")]
            stdio.append(stdio[1] if preparation.merge_stderr else output("stderr"))
        file = sent.enter_context(_as_file(_encoded_plan(preparation.bubblewrap)))
        line, far_end = socket.socketpair()
        on_failure.enter_context(line).setblocking(False)
        descriptors = [theirs(far_end.detach()), file, *stdio]
        if preparation.loopback:
            descriptors.append(theirs(preparation.loopback.duplicate()))
        on_failure.pop_all()
    return Process(line, stdin=stdin, outputs=outputs, tty=tty), descriptors


def order(launch: Launch, cwd: str, has_terminal: bool) -> contextlib.AbstractContextManager[int]:
    """The file that tells a keeper what to run, in the form that `Keeper.take_order` reads."""
    env = {os.fsencode(name): os.fsencode(value) for name, value in launch.env.items()}
    program = _encoded(launch.argv), os.fsencode(cwd), env, has_terminal
    locks = dict.fromkeys(_encoded(launch.locks), b"")
    if launch.note:
        locks[os.fsencode(launch.note.path)] = launch.note.text
    placeholders = launch.layout.placeholders if launch.layout else {}
    to_hold = {os.fsencode(path): is_file for path, is_file in placeholders.items()}
    return _as_file((program, locks, to_hold, _encoded(launch.cleanup)))


def task_limit(most: int) -> contextlib.AbstractContextManager[int]:
    """The file that bounds a user's processes, in the form that `serve_enclosed` reads."""
    return _as_file((most,))


def _encoded_plan(bubblewrap: Bubblewrap | None) -> tuple[Any, ...]:
    """A sandbox in the form that `Keeper.build` reads."""
    if not bubblewrap:
        return None, {}
    files = [(os.fsencode(each), isinstance(each, str)) for each in bubblewrap.files]
    limits = _encoded(bubblewrap.stand_ins), _encoded(bubblewrap.writable), bubblewrap.seccomp
    points = {os.fsencode(path): is_writable for path, is_writable in bubblewrap.mount_points}
    return (_encoded(bubblewrap.argv), files, *limits), points


def _encoded(words: Sequence[str]) -> list[bytes]:
    return [*map(os.fsencode, words)]


@contextlib.contextmanager
def _as_file(value: tuple[Any, ...]) -> Iterator[int]:
    with open(os.memfd_create("turngate"), "wb", buffering=0) as file:
        file.write(marshal.dumps(value))
        yield file.fileno()
