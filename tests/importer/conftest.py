import pytest

from tests.support.repositories import make_repository


@pytest.fixture
def user_home(home):
    return home.parent


@pytest.fixture
def repo(workspace):
    make_repository(workspace)
    return workspace
