"""Start servers in throwaway homes, measure them, and clean up after them."""

import asyncio
import contextlib
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import psutil

from bench.client import Client, StdioClient, WsClient

Transport = Literal["stdio", "ws"]
HERE = Path(__file__).parent
CONFIG = """\
model = "mock-model"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "workspace-write"
web_search = "disabled"
check_for_update_on_startup = false

[analytics]
enabled = false

[feedback]
enabled = false

[features]
apps = false
plugins = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
in_app_updates = false

[model_providers.mock]
name = "mock"
base_url = "{model_url}"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def isolate() -> None:
    """The reference contacts its vendor, so go on where loopback is the only interface."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # for the model's 5,000 streams
    if all(name == "lo" or not stats.isup for name, stats in psutil.net_if_stats().items()):
        return
    flags = "-n" if os.geteuid() == 0 else "-rn"
    script = 'ip link set lo up && exec "$@"'
    argv = [sys.executable, *sys.orig_argv[1:]]
    os.execvp("unshare", ["unshare", flags, "sh", "-c", script, "sh", *argv])


@contextlib.contextmanager
def mock_model() -> Iterator[str]:
    """Run the scripted model in its own process and yield its base URL."""
    argv = [sys.executable, "-P", str(HERE / "mock.py")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


def make_repository(folder: Path) -> None:
    """Make a small project with a commit, a branch and a remote, as users work in."""
    (folder / "src").mkdir(parents=True)
    (folder / "README.md").write_text("# A project\n")
    (folder / ".gitignore").write_text("*.pyc\n")
    for number in range(20):
        (folder / "src" / f"module{number}.py").write_text(f"NUMBER = {number}\n")
    env = {"PATH": os.environ["PATH"]}  # so that the user's own settings play no part
    for command in (
        "init -b main",
        "remote add origin https://example.invalid/project.git",
        "add .",
        "-c user.name=Bench -c user.email=bench@example.invalid commit -m Start",
    ):
        argv = ["git", *command.split()]
        subprocess.run(argv, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)


def alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def proc_mb(pid: int, file: str, key: str) -> float:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
            if line.startswith(f"{key}:"):
                return int(line.split()[1]) / 1024
    return 0.0


class Server:
    """One server process and its descendants."""

    client: Client
    """The first connection, already initialized."""

    def __init__(self, popen: subprocess.Popen[bytes], url: str) -> None:
        self.popen, self.url = popen, url
        self.clients: list[Client] = []
        self._process = psutil.Process(popen.pid)
        self._seen: set[psutil.Process] = set()

    def descendants(self) -> list[psutil.Process]:
        """Live descendants, including those seen earlier and orphaned since."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._seen.update(self._process.children(recursive=True))
        return [process for process in self._seen if alive(process)]

    def cpu(self) -> float:
        """CPU seconds so far: the server, its reaped children and its live descendants."""
        total = 0.0
        for process in (self._process, *self.descendants()):
            with contextlib.suppress(psutil.NoSuchProcess, OSError):
                times = process.cpu_times()
                cpu_clock = (~process.pid << 3) | 2  # clock_getcpuclockid(3): ns, not ticks
                total += time.clock_gettime(cpu_clock) + times.children_user + times.children_system
        return total

    def memory(self, key: Literal["Rss", "Pss", "Anonymous"]) -> float:
        """MiB across the process tree. Pss shrinks if others run the same executable."""
        tree = (self._process, *self.descendants())
        return sum(proc_mb(process.pid, "smaps_rollup", key) for process in tree)

    async def connect(self, token: str | None = None) -> Client:
        """Open and initialize one more WebSocket connection."""
        client = await WsClient.connect(self.url, token)
        self.clients.append(client)
        await client.initialize()
        return client

    async def stop(self, signum: int | None, patience: float = 10) -> float | None:
        """Send a signal (None: close stdin). Seconds until exit, or None if it never did."""
        self.descendants()
        start = time.monotonic()
        if signum is None:
            assert isinstance(self.client, StdioClient)
            self.client.send_eof()
        else:
            self.popen.send_signal(signum)
        while self.popen.poll() is None:
            if time.monotonic() - start > patience:
                return None
            await asyncio.sleep(0.001)
        return time.monotonic() - start

    async def destroy(self) -> None:
        for process in (*self.descendants(), self._process):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()
        for client in self.clients:
            await client.close()


@dataclass
class Lab:
    """One throwaway home directory and the servers started on it."""

    command: Sequence[str]
    root: Path
    servers: list[Server] = field(default_factory=list)
    capabilities: dict[str, bool] = field(default_factory=dict)
    """What a client on stdio asks for."""

    @property
    def config(self) -> Path:
        return self.root / "codex" / "config.toml"

    async def start(
        self, transport: Transport = "stdio", *arguments: str, token: str | None = None
    ) -> Server:
        url = "stdio://"
        if transport == "ws":
            with socket.create_server(("127.0.0.1", 0)) as spare:
                url = f"ws://127.0.0.1:{spare.getsockname()[1]}"
        pipe = subprocess.PIPE if transport == "stdio" else subprocess.DEVNULL
        env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.root / "home"),
            "CODEX_HOME": str(self.root / "codex"),
            "TMPDIR": str(self.root / "tmp"),
        }
        with (self.root / "stderr.log").open("ab") as log:
            popen = subprocess.Popen(
                [*self.command, "app-server", "--listen", url, *arguments],
                stdin=pipe,
                stdout=pipe,
                stderr=log,
                cwd=self.root / "work",
                env=env,
                start_new_session=True,
            )
        self.servers.append(server := Server(popen, url))
        if popen.stdin and popen.stdout:
            server.client = await StdioClient.attach(popen.stdin, popen.stdout)
            server.clients.append(server.client)
            await server.client.initialize(**self.capabilities)
            return server
        while popen.poll() is None:
            with contextlib.suppress(ConnectionRefusedError):
                server.client = await server.connect(token)
                return server
            await asyncio.sleep(0.01)
        raise ConnectionError(f"server exited with status {popen.returncode}")

    def stderr_tail(self) -> str:
        log = self.root / "stderr.log"
        return log.read_text(errors="replace")[-300:].strip() if log.exists() else ""


@contextlib.asynccontextmanager
async def open_lab(command: Sequence[str], model_url: str) -> AsyncIterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="probe-", ignore_cleanup_errors=True) as root:
        lab = Lab(command, Path(root))
        for name in ("home", "codex", "tmp"):
            (lab.root / name).mkdir()
        make_repository(lab.root / "work")
        lab.config.write_text(CONFIG.format(model_url=model_url))
        try:
            yield lab
        finally:
            for server in lab.servers:
                await server.destroy()
