"""A real PostgreSQL in a throwaway folder. Fixtures: `postgres`, and an empty `database` on it."""

import asyncio
import contextlib
import itertools
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import asyncpg
import pytest

from tests.support.programs import require


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


class PostgresServer:
    def __init__(self, folder, durable):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = Path(require(str(debian[-1]) if debian else "initdb")).resolve().parent
        self.folder, self._names = Path(folder), itertools.count()
        self.password = secrets.token_hex(12)
        self.port = _free_port()
        self._prefix, self._user = [], {}
        if os.geteuid() == 0:  # which PostgreSQL refuses
            self._drop_root()
        self.write("password", self.password)
        options = "-U", "turngate", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"
        self._run("initdb", "--pwfile", "password", *options)
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write(f"unix_socket_directories = ''\nfsync = {durable}\n")

    def start(self):
        self._run("pg_ctl", "start", "-l", "log")

    def stop(self):
        """As in a crash."""
        if (self.folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-m", "immediate")

    def url(self, name, *, password=True):
        user = f"turngate:{self.password}" if password else "turngate"
        return f"postgresql://{user}@127.0.0.1:{self.port}/{name}"

    async def new_database(self, options=""):
        await Database(self, "postgres").fetch(
            f"CREATE DATABASE {(name := f'store{next(self._names)}')} {options}"
        )
        return Database(self, name)

    async def drop_databases(self):
        """They take a moment to delete while they are young, and long once they are on the disk."""
        async with Database(self, "postgres").connection() as connection:
            sql = "SELECT datname FROM pg_database WHERE datname LIKE 'store%'"
            for (name,) in await connection.fetch(sql):
                await connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextlib.contextmanager
    def behind_pgbouncer(self, **settings):
        """Gives the port of a PgBouncer in session mode. It also has a socket in `folder`."""
        port = _free_port()
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": self.folder,
            "pool_mode": "session",
            "auth_type": "scram-sha-256",
            "auth_file": "users",
            **settings,
        }
        lines = ["[databases]", f"* = host=127.0.0.1 port={self.port}", "[pgbouncer]"]
        lines += (f"{name} = {value}" for name, value in settings.items())
        self.write("users", f'"turngate" "{self.password}"\n')
        argv = [*self._prefix, require("pgbouncer"), self.write("bouncer.ini", "\n".join(lines))]
        options = {"cwd": self.folder, "env": {}, "stderr": subprocess.PIPE, **self._user}
        with subprocess.Popen(argv, **options) as process:
            try:
                assert any(b"process up" in line for line in process.stderr)
                yield port
            finally:
                process.kill()

    def write(self, name, text):
        """Makes a file that the server's user can read, and gives its path."""
        (path := self.folder / name).write_text(text)
        path.chmod(0o644)
        return path

    def _drop_root(self):
        if Path("/proc/self/uid_map").read_text().split()[2] == "1":  # root of a namespace only
            self._prefix = [require("unshare"), "--map-user=1", "--map-group=1"]
        else:
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            shutil.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def _run(self, program, *arguments):
        argv = [*self._prefix, self._programs / program, "-D", "data", *arguments]
        done = subprocess.run(argv, cwd=self.folder, env={}, capture_output=True, **self._user)
        assert done.returncode == 0, done.stderr


class Database:
    def __init__(self, server, name):
        self.name = name
        self.url, self.bare_url = server.url(name), server.url(name, password=False)

    @contextlib.asynccontextmanager
    async def connection(self):
        connection = await asyncpg.connect(self.url)
        try:
            yield connection
        finally:
            await connection.close()

    async def fetch(self, sql, *values):
        async with self.connection() as connection:
            return [tuple(row) for row in await connection.fetch(sql, *values)]

    async def until(self, sql, *values):
        """Polls until a query finds something."""
        async with asyncio.timeout(20), self.connection() as connection:
            while not (found := await connection.fetch(sql, *values)):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        return [tuple(row) for row in found]


@contextlib.contextmanager
def running_postgres(*, durable):
    with tempfile.TemporaryDirectory(prefix="postgres-", dir="/tmp") as folder:
        server = PostgresServer(folder, durable)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres(durable=False) as server:
        yield server


@pytest.fixture
async def database(postgres):
    await postgres.drop_databases()  # those of earlier tests
    return await postgres.new_database()
