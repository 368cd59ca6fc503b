"""Words a server's question for the person who answers it in a terminal."""

import json
import textwrap
from collections.abc import Iterator, Sequence

from turngate.cli.text import explicit, one_line
from turngate.protocol import questions
from turngate.protocol.wire import Json


def question_text(method: str, params: Json, changes: Sequence[Json]) -> str:
    """All that a request asks. A patch's request does not hold its `changes`.

    Every line of the model's is marked, so that none can pass for ours. What would run comes
    last, where a long reason cannot push it off the screen.
    """
    title, body = _title_and_body(method, params, changes)
    reason = f"Reason:\n{_quoted(params['reason'])}\n" if params.get("reason") else ""
    return f"{reason}{one_line(title)}\n{_quoted(body)}"


def _title_and_body(method: str, params: Json, changes: Sequence[Json]) -> tuple[str, str]:
    match method:
        case questions.CommandApproval.method:
            title = f"Run this command in {params['cwd']}?"
            if network := params.get("networkApprovalContext"):
                title = f"Let this command reach {network['host']}?"
            elif params.get("kind") == "writeStdin":
                title = "Type this into a running command?"
            return title, params["command"]
        case questions.FileChangeApproval.method:
            files = (f"{one_line(_headline(each))}:\n{each['diff'].rstrip()}" for each in changes)
            return "Apply these changes?", "\n".join(files)
        case questions.PermissionsApproval.method:
            return "Allow this in the sandbox?", "\n".join(_grants(params["permissions"]))
        case questions.UserInputRequest.method:
            return "The agent asks:", "\n".join(each["question"] for each in params["questions"])
        case questions.ClientToolRequest.method:
            return f"A client is to run its tool {params['tool']}:", _json(params["arguments"])
    given = (params.get("_meta") or {}).get("tool_params")
    details = params.get("url") or ("" if given is None else _json(given))
    return f"About the MCP server {params['serverName']}:", f"{params['message']} {details}"


def _headline(change: Json) -> str:
    if target := change["kind"].get("move_path"):
        return f"Move {change['path']} to {target}"
    return f"{change['kind']['type'].capitalize()} {change['path']}"


def _grants(permissions: Json) -> Iterator[str]:
    for each in (permissions["fileSystem"] or {}).get("entries", ()):
        yield f"{each['access']} {each['path']['path']!r}"
    if permissions["network"]:
        yield "use the network"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _quoted(text: str) -> str:
    return textwrap.indent(explicit(text), "  | ", lambda _: True)
