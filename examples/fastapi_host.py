"""A support desk on FastAPI: an agent triages each message, and a person approves its refunds.

    pip install fastapi 'uvicorn[standard]'
    AGENT_TOKEN=... uvicorn --app-dir examples \\
        fastapi_host:api --port 4500 --timeout-graceful-shutdown 5

    POST /chats?customer=42       opens a chat
    POST /chats/CHAT/messages     the webhook: {"id": ..., "text": ...} gives a `Triage`
    GET  /approvals               what waits, also from before a restart
    POST /approvals/ID?decision=  accept or decline
    GET  /chats/CHAT              a live page; log in with any name, and the token as the password

The others take the token as a bearer token. So does the terminal UI:

    codex --remote ws://127.0.0.1:4500 --remote-auth-token-env AGENT_TOKEN

For several nodes, also set AGENT_STORE to a PostgreSQL URL, AGENT_NODE_IP to this machine's
address, and AGENT_NODE_SECRET. Point the load balancer's health check at /readyz.
"""

import asyncio
import contextlib
import json
import logging
import os
import secrets
from collections.abc import AsyncIterator, MutableMapping
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.requests import HTTPConnection
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from pydantic import BaseModel, Field

from turngate import AppServer, NodeLink, RpcError, RunError, ToolCall
from turngate.events import AgentMessage, AgentMessageDelta, ItemCompleted

# Taken out of the environment, which the agent's commands inherit.
TOKEN = os.environ.pop("AGENT_TOKEN").encode()
link = None
if store := os.environ.pop("AGENT_STORE", None):
    address = f"ws://{os.environ['AGENT_NODE_IP']}:0"
    link = NodeLink(listen=address, secret=os.environ.pop("AGENT_NODE_SECRET"))
app = AppServer(store=store, node_link=link, config={"resume_turns": True}, program="desk")

PAGE = """<!doctype html><html lang="en"><title>Chat</title>
<meta name="viewport" content="width=device-width"><body><h1>Chat</h1><script>
const line = (id) => document.getElementById(id)
  ?? document.body.appendChild(Object.assign(document.createElement("p"), { id }));
function follow() {
  const stream = new EventSource(location.pathname + "/events");
  stream.onmessage = ({ data }) => {
    const { id, text, more } = JSON.parse(data);
    line(id).textContent = more ? line(id).textContent + text : text;
  };
  // By itself, a browser gives up for good on a load balancer's 502.
  stream.onerror = () => { stream.close(); setTimeout(follow, 2000); };
}
follow();
</script>"""


class Message(BaseModel):
    """One delivery of the webhook. A sender that retries keeps the `id`."""

    id: str
    text: str = Field(pattern=r"\S")


class Triage(BaseModel):
    """What to do about a customer's message."""

    urgency: Literal["low", "high"]
    reply: str


@app.tool(approval=True)
async def refund(call: ToolCall, euros: Annotated[int, Field(gt=0, le=100)]) -> str:
    """Give this chat's customer money back."""
    logging.warning("refunded %d euros to customer %s", euros, call.metadata["customer"])
    return "refunded"


async def has_token(scope: MutableMapping[str, Any]) -> bool:
    given = HTTPConnection(scope).headers.get("authorization", "")
    return secrets.compare_digest(given.encode(), b"Bearer " + TOKEN)


async def check_token(request: Request) -> None:
    if not await has_token(request.scope):
        raise HTTPException(401)


async def check_login(login: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> None:
    if not secrets.compare_digest(login.password.encode(), TOKEN):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})


async def check_chat(chat: str) -> None:
    async with app.connect() as client:
        await client.call("thread/read", {"threadId": chat})  # which refuses an unknown one


# A browser sends its login with any site's requests, so that login only reads.
for_programs = APIRouter(dependencies=[Depends(check_token)])
for_browsers = APIRouter(dependencies=[Depends(check_login), Depends(check_chat)])


@for_programs.post("/chats")
async def open_chat(customer: int) -> str:
    async with app.connect() as client:
        return await client.start_thread(
            metadata={"customer": customer},
            sandbox="read-only",
            config={"features.shell_tool": False},  # strangers write its prompts
        )


@for_programs.post("/chats/{chat}/messages")
async def webhook(chat: str, message: Message, wait: float = 20) -> Triage:
    """Answer within `wait` seconds, or else go on working while the sender retries."""
    try:
        async with asyncio.timeout(wait), app.connect() as client:
            result = await client.run(
                chat,
                message.text,
                output=Triage,
                key=message.id,
                max_steps=10,
                wait_for_approval=True,
            )
    except (TimeoutError, ConnectionError):
        raise HTTPException(503, "still at work", {"Retry-After": "10"}) from None
    except RunError as error:
        raise HTTPException(422, str(error)) from None
    return result.output


@for_programs.get("/approvals")
async def approvals() -> dict[str, str]:
    async with app.connect() as client:
        found = await client.call("turngate/approval/list")
        waiting = found["data"]
        while found["nextCursor"]:
            found = await client.call("turngate/approval/list", {"cursor": found["nextCursor"]})
            waiting += found["data"]
    return {each["id"]: each["params"].get("command") or each["method"] for each in waiting}


@for_programs.post("/approvals/{approval}")
async def decide(approval: str, decision: Literal["accept", "decline"]) -> None:
    async with app.connect() as client:
        answer = {"id": approval, "result": {"decision": decision}}
        await client.call("turngate/approval/answer", answer)


@for_browsers.get("/chats/{chat}")
async def page() -> HTMLResponse:
    return HTMLResponse(PAGE)


@for_browsers.get("/chats/{chat}/events")
async def events(chat: str) -> StreamingResponse:
    return StreamingResponse(answers(chat), media_type="text/event-stream")


async def answers(chat: str) -> AsyncIterator[str]:
    """The agent's messages as they stand, and then what is added. So a reconnect loses nothing."""

    def event(item_id: str, text: str, *, more: bool = False) -> str:
        return f"data: {json.dumps({'id': item_id, 'text': text, 'more': more})}\n\n"

    async with app.connect() as client:
        with client.listen(chat) as heard:
            resumed = await client.call("thread/resume", {"threadId": chat})
            for turn in resumed["thread"]["turns"]:
                for item in turn["items"]:
                    if item["type"] == "agentMessage":
                        yield event(item["id"], item["text"])
            async for news in heard.typed():
                match news:
                    case AgentMessageDelta():
                        yield event(news.item_id, news.delta, more=True)
                    case ItemCompleted(item=AgentMessage() as said):
                        yield event(said.id, said.text)


@contextlib.asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with app:
        yield


api = FastAPI(lifespan=lifespan)


@api.exception_handler(RpcError)
async def refused(_: Request, error: RpcError) -> JSONResponse:
    is_wrong = error.reason.endswith(("NotFound", "Params", "ThreadId", "Reused", "Archived"))
    return JSONResponse({"detail": error.message}, 400 if is_wrong else 503)


api.include_router(for_programs)
api.include_router(for_browsers)
api.mount("/", app.asgi(has_token))  # last, so that it hides no route
