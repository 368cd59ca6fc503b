import contextlib

import pytest

from tests.support.servers import Endpoint
from turngate.transports.listen import listen


@pytest.fixture
async def open_listener(start_app, schema, socket_folder):
    """Listens for a server in this process. The endpoint has its `app` and `listener`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(url="ws://127.0.0.1:0", auth=None, **options):
            app = await start_app(**options)
            listener = await listen(url, app._services.hub, socket_folder / "new" / "s.sock", auth)
            stack.push_async_callback(listener.close, 1)
            endpoint = await stack.enter_async_context(
                contextlib.aclosing(Endpoint(schema, listener.url))
            )
            endpoint.app, endpoint.listener = app, listener
            return endpoint

        yield start
