import pytest

from tests.importer.other_agent import HISTORIES
from tests.support.schema import RESULTS

RESULTS[HISTORIES] = "ExternalAgentConfigImportHistoriesReadResponse"


@pytest.fixture
def user_home(home):
    return home.parent


@pytest.fixture
def repo(workspace):
    (workspace / ".git").mkdir()
    return workspace
