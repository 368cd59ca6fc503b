"""turngate inside a FastAPI application, beside a route that uses it in process.

AGENT_TOKEN=... uvicorn fastapi_host:api --port 4500
codex --remote ws://127.0.0.1:4500 --remote-auth-token-env AGENT_TOKEN
"""

import contextlib
import os
import secrets
from collections.abc import AsyncIterator, MutableMapping
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.requests import HTTPConnection

from turngate import AppServer

# Taken out of the environment, which the agent's commands inherit.
EXPECTED = f"Bearer {os.environ.pop('AGENT_TOKEN')}".encode()
app = AppServer()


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
        return [thread["preview"] for thread in (await client.call("thread/list"))["data"]]


api.mount("/", app.asgi(authenticate))  # last, so that it hides no route
