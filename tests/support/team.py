"""A team's server in this process, on the scripted model."""

import builtins
import io
import os
import sys
from types import SimpleNamespace

import pytest

import turngate
from turngate import Principal
from turngate.filesystem import here

SOURCE = os.path.dirname(turngate.__file__)
TESTS = os.path.dirname(os.path.dirname(__file__))


@pytest.fixture
def strays(monkeypatch, tmp_path):
    """Fails a test in which the server touches a path of a user's from outside their enclosure."""
    found = set()
    theirs = (
        f"{tmp_path}/team/alice/",
        f"{tmp_path}/team/bob/",
        f"{tmp_path}/team/admin/",
        "/turngate/",
    )

    def watched(function):
        def look(path=".", *arguments, **options):
            is_theirs = isinstance(path, str | os.PathLike) and str(path).startswith(theirs)
            if is_theirs and not here.filesystem.is_enclosed:
                frame = sys._getframe(1)
                while frame and not frame.f_code.co_filename.startswith((SOURCE, TESTS)):
                    frame = frame.f_back
                if frame and frame.f_code.co_filename.startswith(SOURCE):
                    found.add(f"{frame.f_code.co_filename}:{frame.f_lineno} {path}")
            return function(path, *arguments, **options)

        return look

    for name in ("stat", "lstat", "readlink", "open", "listdir", "scandir", "access", "mkdir"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    for module in (io, builtins):
        monkeypatch.setattr(module, "open", watched(module.open))
    yield
    assert found == set()


@pytest.fixture
async def start_team(strays, model, start_app, connect, tmp_path):
    """Gives `app` and a client each for `alice`, `bob` and `admin`, with its user's `folder`."""

    async def start(config=None, **options):
        folders = tmp_path / "team"
        app = await start_app(config=model.config() | (config or {}), workspaces=folders, **options)
        team = SimpleNamespace(app=app)
        for name in ("alice", "bob", "admin"):
            client = await connect(app, user=Principal(name, admin=name == "admin"))
            client.folder = folders / name
            setattr(team, name, client)
        return team

    return start


@pytest.fixture
async def team(start_team):
    return await start_team()
