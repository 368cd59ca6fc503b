"""The entry point. A subcommand is a module with `add_arguments(parser)` and `run(arguments)`.

One with `take_words` gets what its parser does not know, and what follows `--`. One with
`prepare` gets its arguments while the process still has a single thread.
"""

import argparse
import gc
import importlib
import keyword
import sys
from typing import Any, NoReturn

from turngate.cli.import_path import keep_installed_only
from turngate.version import PROTOCOL_VERSION, RELEASE

COMMANDS = {
    "ui": "open the Codex terminal UI in this folder, on a server in the background",
    "stop": "stop that server",
    "service": "run that server as a systemd user unit, which plain `codex` finds too",
    "app-server": "serve the app-server protocol on stdio or a socket",
    "exec": "run one turn in the terminal",
    "demo": "see the server at work, with a scripted model and no key",
    "status": "show what a running server does, and what waits",
    "console": "read, answer and steer the threads of a running server in a browser",
    "approvals": "list what waits for an answer on a running server, and accept or decline it",
    "forward": "open a port of a thread's sandbox to your browser",
    "doctor": "check the configuration, provider, sandbox, store and MCP servers",
    "login": "store an OpenAI API key",
    "logout": "forget the stored sign-in",
    "user": "add, list and remove the users of a team's server, and read its audit trail",
    "cost": "show what turns have cost",
    "trust": "let a project's own configuration load",
    "import": "bring settings and chats over from Claude Code or Cursor",
    "store": "copy a store to PostgreSQL, or recover a damaged one",
}


class _CommandParser(argparse.ArgumentParser):
    """Imports its subcommand only once that is chosen."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        module = importlib.import_module(f"turngate.cli.{self.get_default('module')}")
        _add_config_option(self, "later_config")
        module.add_arguments(self)
        self.set_defaults(run=module.run, prepare=getattr(module, "prepare", None))
        if not hasattr(module, "take_words"):
            return super().parse_known_args(args, namespace)
        end = args.index("--") if "--" in args else len(args)
        arguments, words = super().parse_known_args(args[:end], namespace)
        module.take_words(self, arguments, words, literal=args[end + 1 :])
        return arguments, []


def _add_config_option(parser: argparse.ArgumentParser, dest: str) -> None:
    parser.add_argument(
        "-c",
        "--config",
        dest=dest,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a setting; the value is TOML, or else plain text",
    )


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "turngate", description="An agent server for the Codex app-server protocol."
    )
    version = f"turngate {RELEASE} (app-server protocol {PROTOCOL_VERSION})"
    parser.add_argument("-V", "--version", action="version", version=version)
    _add_config_option(parser, "config")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_CommandParser)
    # A parser for each command takes 2 ms, and only the list of commands needs them all.
    for name in COMMANDS.keys() & argv[:1] or COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(module=name.replace("-", "_") + "_" * keyword.iskeyword(name))
    arguments = parser.parse_args(argv)
    arguments.config += arguments.later_config
    return arguments


def main() -> NoReturn:
    keep_installed_only()
    gc.disable()  # imports make no garbage worth looking for; `process.run` turns it on later
    arguments = parse(sys.argv[1:])
    from turngate.cli import process

    if arguments.prepare:
        arguments.prepare(arguments)
    process.run(lambda: arguments.run(arguments))
