"""The server's side of the guardian: starts it on first need and hands it commands."""

import asyncio
import contextlib
import marshal
import os
import socket
import subprocess
import sys
import termios
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from turngate.exec.command import Bubblewrap, Command, Launch
from turngate.exec.process import Process, Stream
from turngate.network.loopback import Loopback

_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from guardian.main import main; main()"


class Guardian:
    """The running guardian program, which is started again if it has died."""

    def __init__(self, environ: Mapping[str, str], notes: str, will: Sequence[str]) -> None:
        """If the server dies with a file in the folder `notes`, the guardian runs `will`."""
        self._arguments = [os.path.dirname(__file__), notes, *will]
        self._env = {name: environ[name] for name in ("LD_LIBRARY_PATH",) if name in environ}
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    async def start(
        self,
        command: Command,
        launch: Launch,
        cwd: str,
        template: socket.socket | None,
        loopback: Loopback | None,
    ) -> Process:
        """Give a keeper its order and a `template`, which this closes. The caller must `follow`."""
        with contextlib.ExitStack() as sent, contextlib.ExitStack() as on_failure:
            sandbox = [sent.enter_context(template).fileno()] if template else []
            if template and loopback and loopback.shares_templates:
                sandbox.append(loopback.duplicate())
                sent.callback(os.close, sandbox[-1])
            order = sent.enter_context(as_file(_order(launch, cwd, bool(command.tty))))
            process, line, stdio = _connect(command, sent)
            on_failure.callback(process.release)
            await self.send([line, order, *stdio, *sandbox], b"k")
            on_failure.pop_all()
        return process

    async def start_template(
        self, line: socket.socket, bubblewrap: Bubblewrap, loopback: Loopback | None
    ) -> None:
        """Have a template built, which serves on this line until its other end is closed."""
        plan = _plan(bubblewrap) | {"is_shared": bool(loopback and loopback.shares_templates)}
        with contextlib.ExitStack() as sent:
            descriptors = [line.fileno(), sent.enter_context(as_file(plan))]
            if loopback:
                descriptors.append(loopback.duplicate())
                sent.callback(os.close, descriptors[-1])
            await self.send(descriptors, b"t")

    async def send(self, descriptors: Sequence[int], errand: bytes) -> None:
        """Hand over the descriptors of an errand: a letter that guardian/main.py knows."""
        channel = self.channel()
        while True:
            with contextlib.suppress(BlockingIOError):
                socket.send_fds(channel, [errand], descriptors)
                return
            await asyncio.sleep(0.005)  # hundreds of commands are ahead of this one

    def channel(self) -> socket.socket:
        """The line to the guardian, which is started now if it does not run."""
        if self._running and self._running[0].poll() is not None:
            self._running[1].close()
            self._running = None
        self._running = self._running or self._start()
        return self._running[1]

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
                [sys.executable, "-ISc", _PROGRAM, *self._arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=self._env,
                start_new_session=True,
            )
            on_failure.pop_all()
        return process, ours


def _connect(command: Command, sent: contextlib.ExitStack) -> tuple[Process, int, list[int]]:
    """Both ends of a command: ours, then its keeper's line and streams, which `sent` closes."""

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
        if command.tty:
            master, slave = os.openpty()
            tty = ours(master)
            stdio = [theirs(slave)] * 3
            termios.tcsetwinsize(tty, command.tty)
            stdin = ours(os.dup(tty))
            outputs[ours(os.dup(tty))] = "stdout"
        else:
            if command.stdin:
                reading, writing = os.pipe()
                stdin = ours(writing)
            else:
                reading = os.open(os.devnull, os.O_RDONLY)
            stdio = [theirs(reading), output("stdout")]
            stdio.append(stdio[1] if command.merge_stderr else output("stderr"))
        line, far_end = socket.socketpair()
        on_failure.enter_context(line).setblocking(False)
        keepers_line = theirs(far_end.detach())
        on_failure.pop_all()
    return Process(line, stdin=stdin, outputs=outputs, tty=tty), keepers_line, stdio


def _order(launch: Launch, cwd: str, has_terminal: bool) -> tuple[object, ...]:
    """What a keeper is to run, in the form that `keep` reads."""
    env = {os.fsencode(name): os.fsencode(value) for name, value in launch.env.items()}
    program = _encoded(launch.argv), os.fsencode(cwd), env, has_terminal
    locks = dict.fromkeys(_encoded(launch.locks), b"")
    if launch.note:
        locks[os.fsencode(launch.note.path)] = launch.note.text
    placeholders = launch.layout.placeholders if launch.layout else {}
    to_hold = {os.fsencode(path): is_file for path, is_file in placeholders.items()}
    return program, locks, to_hold, _encoded(launch.cleanup)


def _plan(bubblewrap: Bubblewrap) -> dict[str, object]:
    """The fields of a sandbox, with paths as bytes, since the guardian has another locale."""
    return bubblewrap._asdict() | {
        "argv": _encoded(bubblewrap.argv),
        "files": [(os.fsencode(each), isinstance(each, str)) for each in bubblewrap.files],
        "writable": _encoded(bubblewrap.writable),
        "own_mounts": [
            (os.fsencode(each.path), each.kind.encode(), _encoded(each.kept))
            for each in bubblewrap.own_mounts
        ],
        "mount_points": {os.fsencode(path): is_open for path, is_open in bubblewrap.mount_points},
        "stand_ins": _encoded(bubblewrap.stand_ins),
        "sealed": _encoded(bubblewrap.sealed),
    }


def _encoded(words: Sequence[str]) -> list[bytes]:
    return [*map(os.fsencode, words)]


@contextlib.contextmanager
def as_file(value: Any) -> Iterator[int]:
    """A file from which the guardian can `load` a value of built-in types."""
    with open(os.memfd_create("turngate"), "wb", buffering=0) as file:
        file.write(marshal.dumps(value))
        yield file.fileno()
