"""`turngate approvals`: list what waits for an answer on a server, or accept or decline one."""

import argparse
from collections.abc import AsyncGenerator
from typing import cast

import aiohttp
import msgspec

from turngate.cli.process import UsageError
from turngate.cli.remote import bearer_headers, call, connected
from turngate.cli.text import explicit, write_all
from turngate.protocol import questions
from turngate.protocol.approvals import ANSWER, LIST
from turngate.protocol.mcp import Elicitation
from turngate.protocol.wire import Json
from turngate.transports.listener import UNIX

_Socket = aiohttp.ClientWebSocketResponse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", nargs="?", default=UNIX, metavar="URL", help="unix://[PATH] or ws[s]://HOST:PORT")
    answers = parser.add_mutually_exclusive_group()
    answers.add_argument("--accept", metavar="ID", help="approve this one, once")
    answers.add_argument("--decline", metavar="ID", help="refuse this one; its turn goes on")
    add("--json", action="store_true", help=f"print each entry of {LIST}, one a line")
    add("--token-env", metavar="NAME", help="the variable with the server's bearer token")


async def run(arguments: argparse.Namespace) -> int:
    async with connected(arguments.url, bearer_headers(arguments.token_env)) as socket:
        if arguments.accept is not None:
            await _answer(socket, arguments.accept, accepts=True)
        elif arguments.decline is not None:
            await _answer(socket, arguments.decline, accepts=False)
        else:
            await _list(socket, as_json=arguments.json)
    return 0


async def _waiting(socket: _Socket) -> AsyncGenerator[Json, None]:
    cursor = None
    while True:
        page = cast(Json, await call(socket, LIST, {"cursor": cursor}))
        for each in page["data"]:
            yield each
        if not (cursor := page["nextCursor"]):
            return


async def _list(socket: _Socket, *, as_json: bool) -> None:
    count = 0
    async for each in _waiting(socket):
        count += 1
        write_all(1, f"{_json(each) if as_json else _described(each)}\n")
    if not (count or as_json):
        print("Nothing waits for an answer.")


def _described(waiting: Json) -> str:
    params = waiting["params"]
    match waiting["method"]:
        case questions.CommandApproval.method:
            what = f"Run in {params['cwd']}: {params['command']}"
        case questions.FileChangeApproval.method:
            what = "\n".join(f"{_headline(it)}:\n{it['diff']}" for it in waiting["changes"])
        case questions.PermissionsApproval.method:
            what = f"Grant: {_json(params['permissions'])}"
        case questions.UserInputRequest.method:
            what = "\n".join(each["question"] for each in params["questions"])
        case questions.ClientToolRequest.method:
            what = f"A client's tool: {params['tool']} {_json(params['arguments'])}"
        case _:
            given = (params.get("_meta") or {}).get("tool_params")
            details = params.get("url") or ("" if given is None else _json(given))
            what = f"{params['message']} {details}"
    lines = "\n".join(filter(None, [what, params.get("reason")])).split("\n")
    head = f"{waiting['id']}  in thread {waiting['threadId']}"
    return explicit("\n    ".join([head, *lines]))


def _headline(change: Json) -> str:
    if target := change["kind"].get("move_path"):
        return f"Move {change['path']} to {target}"
    return f"{change['kind']['type'].capitalize()} {change['path']}"


async def _answer(socket: _Socket, approval_id: str, *, accepts: bool) -> None:
    found = [each async for each in _waiting(socket) if each["id"] == approval_id]
    if not found:
        raise OSError(f"no approval {approval_id} is waiting")
    await call(socket, ANSWER, {"id": approval_id, "result": _result(found[0], accepts)})
    print("Accepted." if accepts else "Declined.")


def _result(waiting: Json, accepts: bool) -> Json:
    params = waiting["params"]
    decision = "accept" if accepts else "decline"
    match waiting["method"]:
        case questions.CommandApproval.method | questions.FileChangeApproval.method:
            return {"decision": decision}
        case questions.PermissionsApproval.method:
            return {"permissions": params["permissions"] if accepts else {}}
        case Elicitation.method if not (accepts and _has_fields(params)):
            return {"action": decision}
        case questions.UserInputRequest.method if not accepts:
            return {"answers": {}}
        case questions.ClientToolRequest.method if not accepts:
            return {"success": False, "errorMessage": "The user declined this call."}
    raise UsageError("this one needs more than a yes: open its thread in a client, or decline it")


def _has_fields(elicitation: Json) -> bool:
    return bool((elicitation.get("requestedSchema") or {}).get("properties"))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
