import pytest

from tests.support.repositories import make_repository
from turngate.protocol.config import ConfigEdit


@pytest.fixture
def system(app, tmp_path):
    """Stands in for /etc/codex."""
    (path := tmp_path / "etc").mkdir()
    app._services.home.system = path
    return path


@pytest.fixture
def loader(app, system):
    return app._services.config


@pytest.fixture
def load(loader, home):
    """Loads with this text as `config.toml`."""

    async def load_with(text, cwd=None, overrides=None):
        (home / "config.toml").write_text(text)
        return await loader.load(cwd and str(cwd), overrides)

    return load_with


@pytest.fixture
def write(loader):
    async def write_one(key, value, strategy="replace", **options):
        return await loader.write([ConfigEdit(key, value, strategy)], **options)

    return write_one


@pytest.fixture
def project(workspace):
    make_repository(workspace)
    (workspace / ".codex").mkdir()
    return workspace
