import pytest

from tests.providers.exchange import dead_end_proxy


@pytest.fixture(autouse=True)
async def outside(environ):
    async with dead_end_proxy(environ) as asked:
        yield asked
    assert asked.empty()
