"""Answers the server's requests for `turngate exec`. Only a person at the terminal says yes."""

import asyncio
import os
import termios
import textwrap

from turngate.cli.text import explicit, write_all
from turngate.cli.transcript import STDERR, Message, describe

_COMMAND = "item/commandExecution/requestApproval"
_FILES = "item/fileChange/requestApproval"
_PERMISSIONS = "item/permissions/requestApproval"
_DECISIONS = {
    **dict.fromkeys(["y", "yes"], "accept"),
    **dict.fromkeys(["a", "always"], "acceptForSession"),
    **dict.fromkeys(["q", "quit"], "cancel"),
}
_UNATTENDED: Message = {"decision": "decline", "unattended": True}
_REFUSALS: dict[str, Message] = {
    "item/tool/requestUserInput": {"answers": {}},
    "item/tool/call": {"contentItems": [], "success": False},
    "mcpServer/elicitation/request": {"action": "decline", "unattended": True},
}


class TerminalApprovals:
    """Asks on the terminal about commands, patches and permissions, and declines the rest."""

    def __init__(self, *, may_ask: bool = True) -> None:
        self._may_ask = may_ask
        """False under a program, whose user does not expect a question on its terminal."""
        self._changes: dict[str, list[Message]] = {}
        """The changes of each open patch, which its approval request does not repeat."""

    def observe(self, message: Message) -> None:
        item = message["params"].get("item")
        if message["method"] == "item/started" and item["type"] == "fileChange":
            self._changes[item["id"]] = item["changes"]
        elif message["method"] == "item/completed":
            self._changes.pop(item["id"], None)

    async def answer(self, request: Message) -> Message:
        method = request["method"]
        if method in (_COMMAND, _FILES, _PERMISSIONS):
            question = self._question(method, request["params"])
            answer = await asyncio.to_thread(_ask if self._may_ask else _decline, question)
            return _as_grant(answer, request["params"]) if method == _PERMISSIONS else answer
        note = f"declined {method}, which only an interactive client can answer\n"
        await asyncio.to_thread(write_all, STDERR, note)
        return _REFUSALS.get(method, {})

    def _question(self, method: str, params: Message) -> str:
        if method == _COMMAND:
            title = f"Run this command in {params.get('cwd')}?"
            if network := params.get("networkApprovalContext"):
                title = f"Let this command reach {network['host']}?"
            body = params.get("command") or ""
        elif method == _PERMISSIONS:
            title = "Allow this in the sandbox?"
            wanted = params["permissions"]
            entries = (wanted["fileSystem"] or {}).get("entries", ())
            lines = [f"{each['access']} {each['path']['path']!r}" for each in entries]
            body = "\n".join([*lines, "use the network"] if wanted["network"] else lines)
        else:
            changes = self._changes.get(params["itemId"], [])
            title = "Apply these changes?"
            body = "\n".join(f"{describe(each)}\n{each['diff'].rstrip()}" for each in changes)
        # Every line of the model's is marked, so that none can pass for ours. What would run
        # comes last, where a long reason cannot push it off the screen.
        reason = f"Reason:\n{_quote(params['reason'])}\n" if params.get("reason") else ""
        return f"\n{reason}{explicit(' '.join(title.splitlines()))}\n{_quote(body)}\n"


def _as_grant(answer: Message, params: Message) -> Message:
    """A decision in the form that a request for permissions takes."""
    scope = {"accept": "turn", "acceptForSession": "session"}.get(answer["decision"])
    if scope:
        return {"permissions": params["permissions"], "scope": scope}
    return {"permissions": {}, "unattended": answer.get("unattended", False)}


def _quote(text: str) -> str:
    return textwrap.indent(explicit(text), "  | ", lambda _: True)


def _decline(question: str) -> Message:
    advice = "run in a terminal without --json, or allow more with --sandbox"
    write_all(STDERR, f"{question}Declined, as there is no terminal to ask on: {advice}.\n")
    return _UNATTENDED


def _ask(question: str) -> Message:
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
