import asyncio
import json
import os
import pty
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.programs import TURNGATE

HELLO = b'{"id":1,"method":"initialize","params":{"clientInfo":{"name":"t","version":"1"}}}'
UNKNOWN = b'{"id":2,"method":"no/such"}'
HOST = """
import asyncio, os, subprocess
from turngate import AppServer, Limits, Params

app = AppServer(limits=Limits(backlog_bytes=1 << 20))

@app.method("noisy")
async def noisy(call, params: Params):
    print("printed")
    subprocess.run("echo spawned; cat", shell=True)

asyncio.run(app.serve("stdio://"))
print("afterwards")
"""


def ids(output):
    return [json.loads(line)["id"] for line in output.splitlines()]


@pytest.fixture
def spawn(environ):
    return lambda *argv, **streams: subprocess.Popen(
        argv or [TURNGATE, "app-server"], env=environ, **streams
    )


@pytest.mark.parametrize(
    "saved", [b"%s\n%s\n", b"\xef\xbb\xbf%s\r\n\r\n \n%s"], ids=["clean", "windows"]
)
def test_files_serve_as_stdin_and_stdout(spawn, tmp_path, saved):
    (tmp_path / "in").write_bytes(saved % (HELLO, UNKNOWN))
    with open(tmp_path / "in") as stdin, open(tmp_path / "out", "w") as stdout:
        assert spawn(stdin=stdin, stdout=stdout).wait() == 0
    assert ids((tmp_path / "out").read_bytes()) == [1, 2]


def test_one_socket_serves_both_ways_and_is_left_as_it_was(spawn):
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile("rb") as replies:
        ours.sendall(HELLO + b"\n")
        ours.shutdown(socket.SHUT_WR)
        assert spawn(stdin=theirs, stdout=theirs).wait() == 0
        assert ids(replies.readline()) == [1]
        assert os.get_blocking(theirs.fileno())


def test_a_terminal_serves_and_stays_usable_for_its_shell(spawn):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "r+b", 0) as screen, spawn(stdin=terminal, stdout=terminal) as process:
        screen.write(HELLO + b"\n")
        assert ids(screen.readline() + screen.readline()) == [1, 1]  # the echo, then the reply
        assert os.get_blocking(terminal)
        screen.write(b"\x04")
        assert process.wait() == 0
    os.close(terminal)


def test_neither_a_print_nor_a_child_touches_the_wire(spawn):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with spawn(sys.executable, "-c", HOST, **pipes, bufsize=0) as host:
        host.stdin.write(HELLO + b'\n{"id":2,"method":"noisy"}\n')
        assert ids(host.stdout.readline() + host.stdout.readline()) == [1, 2]
        out, log = host.communicate()
    assert (out, sorted(log.split())) == (b"afterwards\n", [b"printed", b"spawned"])


def test_a_client_that_does_not_read_is_made_to_wait_and_loses_nothing(spawn):
    request = b'{"id":2,"method":"%s"}\n' % (b"x" * 4000)
    ours, theirs = socket.socketpair()
    with ours, theirs, spawn(sys.executable, "-c", HOST, stdin=theirs, stdout=theirs) as host:
        replies = ours.makefile("rb")
        ours.sendall(HELLO + b"\n")
        replies.readline()
        ours.settimeout(0.3)
        accepted = 0
        try:
            while accepted < 5000:
                ours.sendall(request)
                accepted += 1
        except TimeoutError:
            ours.settimeout(None)
        answered = [ids(replies.readline()) for _ in range(accepted)]
        ours.shutdown(socket.SHUT_WR)
        replies.close()
        assert host.wait() == 0
    assert accepted < 1000
    assert answered == [[2]] * accepted


@pytest.mark.parametrize("end", ["signal", "closed stdout"])
def test_the_server_exits_while_its_output_is_stuck(spawn, end):
    with spawn(stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(HELLO + b'\n{"id":2,"method":"%s"}\n' % (b"x" * 1_000_000))
        process.stdout.readline()
        process.stdout.read(1)
        process.terminate() if end == "signal" else process.stdout.close()
        assert process.wait(10) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_a_signal_ends_the_server_while_stdin_is_open(start_server, number):
    await (server := await start_server()).connect()
    assert await asyncio.wait_for(server.stop(number), 5) == 0
    assert server.log == ""
