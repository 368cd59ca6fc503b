import pytest

from tests.support.collector import Collector
from turngate.telemetry import signals


@pytest.fixture(autouse=True)
def quick_batches(monkeypatch):
    monkeypatch.setattr(signals, "BATCH_SECONDS", 0.01)


@pytest.fixture
async def collector():
    async with Collector() as listening:
        yield listening


@pytest.fixture
async def second():
    async with Collector() as listening:
        yield listening
