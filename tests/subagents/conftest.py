import pytest

from tests.subagents.crew import Crew


@pytest.fixture
def crew(model):
    return Crew(model)
