"""A pytest plugin: put `pytest_plugins = ["turngate.testing.fixtures"]` in your conftest.py.

The fixtures are async, for pytest-asyncio in its `auto` mode.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from turngate.limits import Limits
from turngate.server.app import AppServer, services_of
from turngate.testing.model import ScriptedModel


@pytest.fixture
def home(tmp_path: Path) -> Path:
    """A throwaway `$CODEX_HOME`."""
    (path := tmp_path / "user" / ".codex").mkdir(parents=True)
    return path


@pytest.fixture
def workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty working directory."""
    (path := tmp_path / "workspace").mkdir()
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def environ(home: Path, tmp_path: Path) -> dict[str, str]:
    """A server's whole environment. It has no key, and its HTTPS proxy is no usable address.

    No project or repository around the temporary folder reaches into the test's own.
    """
    tmp_path.chmod(0o1700)  # the search for a project's root ends below a sticky folder
    return {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(home.parent),
        "CODEX_HOME": str(home),
        "https_proxy": "http://127.0.0.1:0",
        "no_proxy": "127.0.0.1",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(tmp_path.parent),
    }


@pytest.fixture
async def model() -> AsyncIterator[ScriptedModel]:
    """The test fails if the model had to reject a request."""
    async with ScriptedModel() as scripted:
        yield scripted
    assert scripted.rejections == []


@pytest.fixture
async def start_app(
    environ: dict[str, str], workspace: Path
) -> AsyncIterator[Callable[..., Awaitable[AppServer]]]:
    """Starts servers in this process, with `AppServer`'s options, and stops them afterwards.

    A turn that a test leaves running gets no grace, unless `limits` has a grace of its own.
    """
    async with contextlib.AsyncExitStack() as stack:

        async def start(**options: Any) -> AppServer:
            limits = options.pop("limits", None) or Limits()
            if limits.turn_grace_seconds == Limits().turn_grace_seconds:
                limits = replace(limits, turn_grace_seconds=0)
            app = AppServer(environ=environ, limits=limits, **options)
            services_of(app).home.system = workspace.parent / "etc"
            return await stack.enter_async_context(app)

        yield start
