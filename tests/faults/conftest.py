import pytest


@pytest.fixture(autouse=True)
def every_server_has_a_model(scripted_home):
    pass
