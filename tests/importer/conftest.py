import pytest


@pytest.fixture
def user_home(home):
    return home.parent


@pytest.fixture
def repo(workspace):
    (workspace / ".git").mkdir()
    return workspace
