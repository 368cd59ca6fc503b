"""turngate inside a FastAPI application, beside a route that uses it in process.

AGENT_TOKEN=... uvicorn fastapi_host:api --port 4500
codex --remote ws://127.0.0.1:4500 --remote-auth-token-env AGENT_TOKEN

For several nodes, also set AGENT_STORE to a PostgreSQL URL, AGENT_NODE_IP to this machine's
address, and AGENT_NODE_SECRET. Point the load balancer's health check at /readyz.
"""

import contextlib
import os
import secrets
from collections.abc import AsyncIterator, MutableMapping
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.requests import HTTPConnection

from turngate import AppServer, NodeLink

# Taken out of the environment, which the agent's commands inherit.
EXPECTED = f"Bearer {os.environ.pop('AGENT_TOKEN')}".encode()
link = None
if store := os.environ.pop("AGENT_STORE", None):
    address = f"ws://{os.environ['AGENT_NODE_IP']}:0"
    link = NodeLink(listen=address, secret=os.environ.pop("AGENT_NODE_SECRET"))
app = AppServer(store=store, node_link=link)


async def authenticate(scope: MutableMapping[str, Any]) -> bool:
    given = HTTPConnection(scope).headers.get("authorization", "")
    return secrets.compare_digest(given.encode(), EXPECTED)


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with app:
        yield


api = FastAPI(lifespan=lifespan)


@api.get("/previews")
async def previews(request: Request) -> list[str]:
    if not await authenticate(request.scope):
        raise HTTPException(401)
    async with app.connect() as client:
        return [thread.preview for thread in await client.list_threads(limit=25)]


api.mount("/", app.asgi(authenticate))  # last, so that it hides no route
