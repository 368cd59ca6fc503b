import asyncio

import pytest


@pytest.fixture
def write_skill():
    def write(folder, description="Does a thing.", body="Steps.\n"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: {description}\n---\n{body}")
        return folder / "SKILL.md"

    return write


@pytest.fixture
def skills(app):
    return app._services.skills


@pytest.fixture
def listed(client):
    async def listing(**params):
        (entry,) = (await client.call("skills/list", **params))["data"]
        return entry["skills"], entry["errors"]

    return listing


@pytest.fixture
def register(app, skills, workspace, listed):
    async def registered():
        await listed()
        return skills.watch(str(workspace), await app._services.config.load(str(workspace)))

    return registered


@pytest.fixture
def checked(skills, monkeypatch):
    """Waits until a condition holds after one of the follower's checks."""
    news, check = asyncio.Event(), skills.follower._check

    async def signalling(roots):
        await check(roots)
        news.set()

    async def wait(condition):
        while not condition():
            news.clear()
            await news.wait()

    monkeypatch.setattr(skills.follower, "_check", signalling)
    return wait
