"""Answers the server's requests for `turngate exec`. Only a person at the terminal says yes."""

import asyncio
import os
import termios

from turngate.cli.question_text import question_text
from turngate.cli.text import STDERR, write_all
from turngate.protocol import questions
from turngate.protocol.mcp import Elicitation
from turngate.protocol.wire import Json

_PERMISSIONS = questions.PermissionsApproval.method
_APPROVALS = questions.CommandApproval.method, questions.FileChangeApproval.method, _PERMISSIONS
_DECISIONS = {
    **dict.fromkeys(["y", "yes"], "accept"),
    **dict.fromkeys(["a", "always"], "acceptForSession"),
    **dict.fromkeys(["q", "quit"], "cancel"),
}
_UNATTENDED: Json = {"decision": "decline", "unattended": True}
_REFUSALS: dict[str, Json] = {
    questions.UserInputRequest.method: {"answers": {}},
    questions.ClientToolRequest.method: {"contentItems": [], "success": False},
    Elicitation.method: {"action": "decline", "unattended": True},
}


class TerminalApprovals:
    """Asks on the terminal about commands, patches and permissions, and declines the rest."""

    def __init__(self, *, may_ask: bool = True) -> None:
        self._may_ask = may_ask
        """False under a program, whose user does not expect a question on its terminal."""
        self._changes: dict[str, list[Json]] = {}
        """The changes of each open patch, which its approval request does not repeat."""

    def observe(self, message: Json) -> None:
        item = message["params"].get("item")
        if message["method"] == "item/started" and item["type"] == "fileChange":
            self._changes[item["id"]] = item["changes"]
        elif message["method"] == "item/completed":
            self._changes.pop(item["id"], None)

    async def answer(self, request: Json) -> Json:
        method = request["method"]
        params = request["params"]
        if method in _APPROVALS:
            changes = self._changes.get(params["itemId"], [])
            question = f"\n{question_text(method, params, changes)}\n"
            answer = await asyncio.to_thread(_ask if self._may_ask else _decline, question)
            return _as_grant(answer, params) if method == _PERMISSIONS else answer
        note = f"declined {method}, which only an interactive client can answer\n"
        await asyncio.to_thread(write_all, STDERR, note)
        return _REFUSALS.get(method, {})


def _as_grant(answer: Json, params: Json) -> Json:
    """A decision in the form that a request for permissions takes."""
    scope = {"accept": "turn", "acceptForSession": "session"}.get(answer["decision"])
    if scope:
        return {"permissions": params["permissions"], "scope": scope}
    return {"permissions": {}, "unattended": answer.get("unattended", False)}


def _decline(question: str) -> Json:
    advice = "run in a terminal without --json, or allow more with --sandbox"
    write_all(STDERR, f"{question}Declined, as there is no terminal to ask on: {advice}.\n")
    return _UNATTENDED


def _ask(question: str) -> Json:
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)  # stdin may have been the prompt
    except OSError:
        return _decline(question)
    try:
        write_all(terminal, question)
        termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead is no answer to this
        write_all(terminal, "[y]es, [a]lways in this run, [N]o, [q]uit: ")
        typed = os.read(terminal, 4096).decode("latin-1").strip().lower()
        return {"decision": _DECISIONS.get(typed, "decline")}
    except (OSError, termios.error):  # the terminal has hung up
        return _UNATTENDED
    finally:
        os.close(terminal)
