"""The commands that a configuration has the server run outside the sandbox."""

import os
import shlex
from collections.abc import Iterator

from turngate.config.resolved import Config


def configured_commands(config: Config) -> list[str]:
    """Each auth command, MCP server, hook and `notify` of the user's, as a line for a shell."""
    commands = []
    for provider in config.settings.model_providers.values():
        if auth := provider.auth:
            commands.append(_line(auth.cwd or "~", [auth.command, *auth.args]))
    for name, server in config.settings.mcp_servers.items():
        if server.command and not config.is_from_project("mcp_servers", name, "command"):
            commands.append(_line(server.cwd or os.curdir, [server.command, *server.args]))
    if config.settings.notify:
        commands.append(shlex.join(config.settings.notify))
    layers = [each for each in config.layers if not each.is_projects]
    folders = {each.document.path.parent for each in layers if each.document}
    tables = [each.table.get("hooks") for each in (config.requirements.layer, *layers)]
    tables += [each.table for each in config.hook_files if each.path.parent in folders]
    return [*commands, *_hook_commands(tables)]


def _line(cwd: str, argv: list[str]) -> str:
    return f"cd {shlex.quote(cwd)} ; {shlex.join(argv)}"


def _hook_commands(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(command := node.get("command"), str):
            yield command
        node = list(node.values())
    if isinstance(node, list):
        for each in node:
            yield from _hook_commands(each)
