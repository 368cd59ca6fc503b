"""`turngate approvals`: list what waits for an answer on a server, or accept or decline one."""

import argparse
import textwrap
from collections.abc import AsyncGenerator

from turngate.cli import remote
from turngate.cli.process import UsageError
from turngate.cli.question_text import question_text
from turngate.cli.remote import Socket, bearer_headers, call, connected
from turngate.cli.text import STDOUT, one_line, print_json, write_all
from turngate.protocol import questions
from turngate.protocol.approvals import ANSWER, LIST
from turngate.protocol.mcp import Elicitation
from turngate.protocol.wire import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    remote.add_arguments(parser)
    answers = parser.add_mutually_exclusive_group()
    answers.add_argument("--accept", metavar="ID", help="approve this one, once")
    answers.add_argument("--decline", metavar="ID", help="refuse this one; its turn goes on")
    add("--json", action="store_true", help=f"print each entry of {LIST}, one a line")


async def run(arguments: argparse.Namespace) -> int:
    async with connected(arguments.url, bearer_headers(arguments.token_env)) as socket:
        if arguments.accept is not None:
            await _answer(socket, arguments.accept, accepts=True)
        elif arguments.decline is not None:
            await _answer(socket, arguments.decline, accepts=False)
        else:
            await _list(socket, as_json=arguments.json)
    return 0


async def _waiting(socket: Socket) -> AsyncGenerator[Json, None]:
    cursor = None
    while True:
        page = await call(socket, LIST, {"cursor": cursor})
        for each in page["data"]:
            yield each
        if not (cursor := page["nextCursor"]):
            return


async def _list(socket: Socket, *, as_json: bool) -> None:
    count = 0
    async for each in _waiting(socket):
        count += 1
        if as_json:
            print_json(each)
        else:
            write_all(STDOUT, _described(each))
    if not (count or as_json):
        print("Nothing waits for an answer.")


def _described(waiting: Json) -> str:
    question = question_text(waiting["method"], waiting["params"], waiting.get("changes", ()))
    head = one_line(f"{waiting['id']}  in thread {waiting['threadId']}")
    return f"{head}\n{textwrap.indent(question, '    ')}\n"


async def _answer(socket: Socket, approval_id: str, *, accepts: bool) -> None:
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
