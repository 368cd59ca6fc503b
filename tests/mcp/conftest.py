import asyncio
import json
import sys

import pytest
import tomlkit

from tests.support import mcp_stub


class Stub:
    def __init__(self, log):
        self.log = log
        log.touch()

    def __call__(self, *quirks, **keys):
        """A table for `mcp_servers`."""
        arguments = ["-IS", mcp_stub.__file__, str(self.log), *quirks]
        return {"command": sys.executable, "args": arguments, **keys}

    def seen(self, method):
        entries = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [entry for entry in entries if entry.get("method") == method]

    async def until(self, method, count=1):
        """Polls, since the stub is another process."""
        while len(self.seen(method)) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        return self.seen(method)

    @property
    def pids(self):
        return [pid for each in self.seen("start") for pid in (each["pid"], each["child"]) if pid]

    def let_start(self):
        self.log.with_name(self.log.name + ".go").touch()


@pytest.fixture
def stub(tmp_path):
    return Stub(tmp_path / "stub.log")


@pytest.fixture
def configure(home):
    def write(top=None, /, **servers):
        (home / "config.toml").write_text(tomlkit.dumps({**(top or {}), "mcp_servers": servers}))

    return write
