"""Writes docs/protocol.md: `python -m tests.clients.protocol_page`."""

import ast
import textwrap
from collections import defaultdict
from pathlib import Path

import turngate
from tests.clients.differences import BY_SUBJECT
from turngate.methods import FAMILIES
from turngate.methods.unserved import UNSERVED
from turngate.protocol import errors
from turngate.rpc.registry import Registry
from turngate.version import PROTOCOL_VERSION

PAGE = Path(__file__).parents[2] / "docs" / "protocol.md"
COMMAND = "python -m tests.clients.protocol_page"

_TEXT = Path(__file__).with_suffix(".md").read_text()
_CODES = {
    errors.PARSE_ERROR: "The message is not JSON",
    errors.INVALID_REQUEST: "The request cannot be carried out",
    errors.METHOD_NOT_FOUND: "The method is not served",
    errors.INVALID_PARAMS: "A param is wrong; the message names it",
    errors.INTERNAL_ERROR: "Something failed on the server",
    errors.OVERLOADED: "Too much is waiting; retry later",
}


def render():
    registered = {method.name: method for method in Registry(FAMILIES)}
    own = {name for name in registered if name.startswith("turngate/")}
    served = {"initialize", *registered} - own

    def listed(names):
        marked = {name for name, method in registered.items() if method.experimental}
        return ", ".join(f"`{name}`" + "†" * (name in marked) for name in sorted(names))

    families = defaultdict(set)
    for name in served:
        families[name.partition("/")[0] if "/" in name else "(no prefix)"].add(name)
    reasons = _reasons()
    return _TEXT.format(
        command=COMMAND,
        version=PROTOCOL_VERSION,
        served=_table(
            ("Family", "Methods"), sorted((key, listed(names)) for key, names in families.items())
        ),
        unserved=_table(
            ("Methods", "Why"),
            [(listed(each.methods.split()), f"{each.why}.") for each in UNSERVED],
        ),
        own=textwrap.fill(listed(own), 120),
        errors=_table(
            ("Code", "Meaning", "`data.reason`"),
            [(str(code), meaning, listed(reasons[code])) for code, meaning in _CODES.items()],
        ),
        differences="\n\n".join(
            f"### {subject}\n\n"
            + _table(
                ("", "The reference", "turngate"),
                [(each.topic, each.reference, each.turngate) for each in differences],
            )
            for subject, differences in BY_SUBJECT.items()
        ),
    )


def _table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _reasons():
    """By code, read from where the server's source makes an `RpcError` or a subclass."""
    reasons = defaultdict(set)
    for path in Path(turngate.__file__).parent.rglob("*.py"):
        if path.parent.name == "cli":
            continue
        tree = ast.parse(path.read_bytes())
        calls = list(_calls(tree, "RpcError"))
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and "RpcError" in map(ast.unparse, node.bases):
                calls += _calls(node, "super().__init__")
        for call in calls:
            named = (each.value for each in call.keywords if each.arg in ("reason", "code"))
            match [*call.args, *named]:
                case [_, ast.Constant(reason)]:
                    reasons[errors.INVALID_REQUEST].add(reason)
                case [_, ast.Constant(reason), ast.Name(code)]:
                    reasons[getattr(errors, code)].add(reason)
    return reasons


def _calls(tree, name):
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return (call for call in calls if ast.unparse(call.func) == name)


if __name__ == "__main__":
    PAGE.write_text(render())
