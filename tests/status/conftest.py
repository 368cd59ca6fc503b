import asyncio

import pytest

from tests.cli.conftest import launch, turngate  # noqa: F401
from tests.costs.conftest import backend, collector, priced  # noqa: F401
from tests.mcp.conftest import configure, stub  # noqa: F401
from turngate import Call, Params, exclusive


class Held(Params):
    key: str = "printer"


@pytest.fixture
def hold():
    """`hold(app)` adds the method `test/hold`, whose calls run until the given event is set."""

    def add(app):
        release = asyncio.Event()

        @app.method("test/hold", scope=lambda params: exclusive(params.key))
        async def held(call: Call, params: Held) -> None:
            await release.wait()

        return release

    return add
