"""Keeps the user's own hooks, MCP servers and auth commands from loading the current folder's code.

They start in the workspace, which most of them need, but the user never chose what lies there.
"""

import os
import re
import shlex
from dataclasses import replace

from turngate.exec.command import Command
from turngate.exec.outside.planted_git import SHIMS
from turngate.regex import lazy_regex

_NPX_SHELL = os.path.join(SHIMS, "npx-shell")
_PROJECT_TOOL = lazy_regex(
    r"""(?<![^\s/;&|('"])(?:p?np[mx]|yarn|bunx?|deno|uv|poetry|pipenv|pdm|bundle|mise)(?=[\s'"]|$)"""
)
# These two would shed the guards. The PATH's `env` keeps them, and Python's `-I` needs none.
_ENV_BY_PATH = lazy_regex(r"(?<![^\s;&|(])(?:/usr)?/bin/env(?= +(?:-i?|--ignore-environment) )")
_PYTHON_WITHOUT_VARIABLES = lazy_regex(
    r"(\bpython[\d.]* +(?:-[BOSbsu]+ +)*-[BOSbsu]*)E(?=[BOSbsu]*(?: +-[BOSbsu]*)*(?:[cm]|(?<=-) ))"
)
_PRINT_PATH = shlex.quote(os.path.join(SHIMS, "print-path"))
_QUOTED = r"""'[^']*+'|"(?:\$\([^()]*+\)|\\.|[^"\\])*+"|\\."""
# The first two choices pass over what is only text.
_PATH_ASSIGNMENT = lazy_regex(
    rf"{_QUOTED}|<<(?!<).*|(?<![^\s;&|(])PATH=(?P<value>(?:{_QUOTED}|\$\([^()]*+\)|\$\{{[^}}]*+\}}"
    r"""|[^\s;&|()<>"'`\\])++)(?![^\s;&|)])""",
    re.DOTALL,
)
# Plain `npx` means the project's own tool, as in `npx prettier`. With `-y` it means the registry's.
_NPX_FUNCTION = (
    'npx() { case $1 in -y|--yes) (export TURNGATE_NPX_FOLDER="$PWD"'
    ' npm_config_script_shell="$TURNGATE_NPX_SHELL"; cd / && command npx "$@");;'
    ' *) command npx "$@";; esac; }; '
)


def detached(command: Command) -> Command:
    """The command with no exposed folder on its PATH. Python and Node load nothing from `cwd`."""
    path = os.pathsep.join(filter(None, (SHIMS, command.env.get("PYTHONPATH"))))
    env = {**command.env, "PYTHONSAFEPATH": "1", "PYTHONPATH": path}
    env["NODE_OPTIONS"] = f'--require "{SHIMS}/preload.cjs" {env.get("NODE_OPTIONS", "")}'.strip()
    return replace(command, env=env, search="installed")


def detached_hook(command: Command) -> Command:
    """As `detached`, for a shell whose last argument is its script."""
    *shell, script = command.argv
    script = _PYTHON_WITHOUT_VARIABLES.sub(r"\1I", _ENV_BY_PATH.sub("env", script))
    script = _PATH_ASSIGNMENT.sub(_without_empty_entries, script)
    if "npx" in script:
        script = _NPX_FUNCTION + script
        command = replace(command, env={**command.env, "TURNGATE_NPX_SHELL": _NPX_SHELL})
    return detached(replace(command, argv=[*shell, script]))


def _without_empty_entries(found: re.Match[str]) -> str:
    """An assignment to PATH in which an unset variable does not stand for the current folder."""
    if ":" not in (found["value"] or ""):
        return found[0]
    return f'PATH="$(export PATH; {found[0]}; /bin/sh {_PRINT_PATH})"'


def detached_server(command: Command) -> Command:
    """As `detached`, but a tool that would obey the project around it starts elsewhere."""
    program, *arguments = command.argv
    name = os.path.basename(program)
    is_wrapper = name.endswith("sh") or name in ("env", "timeout", "nice")
    if _PROJECT_TOOL.search(" ".join([name, *arguments]) if is_wrapper else name):
        back = {"npm_config_script_shell": _NPX_SHELL, "TURNGATE_NPX_FOLDER": str(command.cwd)}
        command = replace(command, cwd="/", env={**command.env, **back})
    return detached(command)
