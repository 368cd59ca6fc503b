"""A team's server in this process, on the scripted model."""

from types import SimpleNamespace

import pytest

from turngate import Principal


@pytest.fixture
async def start_team(model, start_app, connect, tmp_path):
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
