"""Keeps the user's own hooks, MCP servers and auth commands from loading the current folder's code.

They start in the workspace, which most of them need, but the user never chose what lies there.
"""

import os
import re
from dataclasses import replace

from turngate.exec.command import Command

_SHIMS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "shims")
_NPX_SHELL = os.path.join(_SHIMS, "npx-shell")
_PROJECT_TOOL = re.compile(
    r"""(?<![^\s/;&|('"])(?:p?np[mx]|yarn|bunx?|deno|uv|poetry|pipenv|pdm|bundle|mise)(?=[\s'"]|$)"""
)
# With these options Node looks for modules from the current folder, and not from its script's.
_NODE_OPTION = re.compile(
    r"""(?<![^\s/;&|('"])node(?:js)?\s(?:.*\s)?(?:(?P<inline>-e|-p|-pe|--eval|--print)"""
    r"|-r|--require|--import|--(?:experimental-)?loader)[\s=]",
    re.DOTALL,
)
_NODE_SCRIPT = re.compile(r"/.*\.[cm]?[jt]sx?")
# Plain `npx` means the project's own tool, as in `npx prettier`. With `-y` it means the registry's.
_NPX_FUNCTION = (
    'npx() { case $1 in -y|--yes) (export TURNGATE_NPX_FOLDER="$PWD"'
    ' npm_config_script_shell="$TURNGATE_NPX_SHELL"; cd / && command npx "$@");;'
    ' *) command npx "$@";; esac; }; '
)


def detached(command: Command) -> Command:
    """The command with no exposed folder on its PATH, and no Python that imports from `cwd`."""
    path = os.pathsep.join(filter(None, (_SHIMS, command.env.get("PYTHONPATH"))))
    env = {**command.env, "PYTHONSAFEPATH": "1", "PYTHONPATH": path}
    return replace(command, env=env, search="installed")


def detached_hook(command: Command) -> Command:
    """As `detached`, for a shell whose last argument is its script."""
    *shell, script = command.argv
    if "npx" in script:
        env = {**command.env, "TURNGATE_NPX_SHELL": _NPX_SHELL}
        command = replace(command, argv=[*shell, _NPX_FUNCTION + script], env=env)
    return detached(command)


def detached_server(command: Command) -> Command:
    """As `detached`, but a tool that would obey the project around it starts elsewhere."""
    program, *arguments = command.argv
    name = os.path.basename(program)
    is_wrapper = name.endswith("sh") or name in ("env", "timeout", "nice")
    if _PROJECT_TOOL.search(" ".join([name, *arguments]) if is_wrapper else name):
        back = {"npm_config_script_shell": _NPX_SHELL, "TURNGATE_NPX_FOLDER": str(command.cwd)}
        command = replace(command, cwd="/", env={**command.env, **back})
    elif (is_wrapper or name in ("node", "nodejs")) and (
        option := _NODE_OPTION.search(" ".join(command.argv))
    ):
        words = [word for each in arguments for word in (each, *each.split())]
        script = next(filter(_NODE_SCRIPT.fullmatch, reversed(words)), None)
        if script or option["inline"]:
            command = replace(command, cwd=os.path.dirname(script or "/"))
    return detached(command)
