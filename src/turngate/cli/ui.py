"""`turngate ui` becomes the official terminal UI, on this home's server and in this folder."""

import argparse
import json
import os
import signal
import sys
from typing import NoReturn

from turngate.cli import background, process, service, settings
from turngate.cli.bundled_ui import bundled_ui
from turngate.cli.joining import settings_digest
from turngate.cli.process import UsageError
from turngate.cli.text import explicit
from turngate.config.home import Home
from turngate.disk import replace_file
from turngate.exec.outside.programs import Programs
from turngate.protocol.joining import Welcome
from turngate.text import encodable
from turngate.transports.listener import UNIX

_UI_KEYS = frozenset(
    """approval_policy approvals_reviewer check_for_update_on_startup features feedback file_opener
    history model model_reasoning_effort model_reasoning_summary model_verbosity notice
    sandbox_mode sandbox_workspace_write shell_environment_policy tui web_search""".split()  # noqa: SIM905
)
"""The settings that the UI reads itself or passes on to a thread. It would drop any other."""
_NO_UI = (
    "the Codex terminal UI is not installed. Install turngate with its extra, as"
    " `pipx install --force '.[ui]'` in the clone, or run `npm install -g @openai/codex`"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [PROMPT | resume ... | fork ...]"
    parser.epilog = "Every other argument goes to the UI: see `codex --help`."
    process.add_folder_flag(parser)
    parser.add_argument(
        "-i", "--image", action="append", default=[], metavar="FILE", help="an image for the prompt"
    )
    settings.add_arguments(parser)


def take_words(
    parser: argparse.ArgumentParser,
    arguments: argparse.Namespace,
    words: list[str],
    literal: list[str],
) -> None:
    arguments.words = [*words, "--", *literal] if literal else words


async def run(arguments: argparse.Namespace) -> int:
    for_ui, for_server = _split(arguments)
    program = _find_ui()
    if arguments.cd != encodable(arguments.cd):
        raise UsageError("the name of this folder is not UTF-8: rename it")
    if not (os.isatty(0) and os.isatty(1)):
        raise UsageError('the UI needs a terminal. A script can use `turngate exec "PROMPT"`')
    home = Home(None, os.environ)
    server = _Server(home, arguments.cd, for_server)
    welcome = await server.join()
    if welcome.lacks_key and "@" in (arguments.model or ""):  # its provider may need none
        model = f"model={json.dumps(arguments.model)}"
        server = _Server(home, arguments.cd, [*for_server, model])
        welcome = await server.join()
    if _is_stale(welcome) and _wants_restart(welcome):
        welcome = await server.join(restart=True)
    reopens = not {"resume", "fork"}.isdisjoint(arguments.words)
    if welcome.project_to_trust and not (welcome.problem or reopens) and _wants_trust(welcome):
        welcome = await server.trust()
    if welcome.lacks_key:  # the UI would offer ways to sign in that only Codex's server has
        raise UsageError(f"{welcome.problem}\n{settings.OTHER_MODELS}")
    if welcome.problem:
        raise UsageError(welcome.problem)
    if welcome.sandbox_mode:
        for_ui.insert(0, _sandbox_flag(home, welcome))
    place = ["--remote", f"{UNIX}{home.socket}", "--cd", arguments.cd]
    if os.environ.get("CODEX_HOME"):
        os.environ["CODEX_HOME"] = str(home.root)  # a relative one would move with the folder
    os.chdir(arguments.cd)  # the UI takes a project's trust, and so its sandbox, from where it runs
    _become([program, *place, *for_ui, *arguments.words])


def _split(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The flags for the UI, and the assignments for the server."""
    for_ui = [] if arguments.model is None else [f"--model={arguments.model}"]
    images = (path for each in arguments.image for path in each.split(","))
    for_ui += [f"--image={os.path.abspath(path)}" for path in images]
    for_server = []
    for assignment in arguments.config:
        if assignment.partition("=")[0].partition(".")[0].strip() in _UI_KEYS:
            for_ui.append(f"--config={assignment}")
        else:
            for_server.append(assignment)
    flags = settings.from_flags(arguments)
    if "model_provider" not in flags:  # with it, the server may have no other way to know a model
        flags.pop("model", None)
    for_server += [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in flags.items()]
    return for_ui, for_server


def _sandbox_flag(home: Home, welcome: Welcome) -> str:
    """Tell the UI the sandbox, in a profile if one will do. With `--config` it cannot resume."""
    mode = welcome.sandbox_mode
    if welcome.project_sets_sandbox:
        return f"--config=sandbox_mode={mode}"
    file = home.root / f"turngate-{mode}.config.toml"
    if not file.exists():  # the UI may have saved its own settings there
        text = f'# `turngate ui` gives this profile to the UI.\nsandbox_mode = "{mode}"\n'
        replace_file(file, text.encode(), 0o600)
    return f"--profile=turngate-{mode}"


def _find_ui() -> str:
    """The user's own `codex`, though never one in a project, or else that of `turngate[ui]`."""
    if program := Programs(os.environ).find("codex") or bundled_ui():
        return program
    raise UsageError(_NO_UI)


class _Server:
    """The home's server, as this terminal would start it."""

    def __init__(self, home: Home, folder: str, assignments: list[str]) -> None:
        self._home = home
        self._folder = folder
        self._flags = [f"--config={each}" for each in assignments]
        self._settings = settings_digest(settings.overrides(assignments))

    async def join(self, *, restart: bool = False) -> Welcome:
        """Join it. Start it if need be, and restart a stale one if that costs nobody anything."""
        with background.exclusively(self._home):
            welcome = await self._join(restart)
            if welcome.started_by and not welcome.in_use and _restart_helps(welcome):
                print(f"turngate: restarting the idle server. {_how(welcome)}", file=sys.stderr)
                welcome = await self._join(restart=True)
            if welcome.problem and welcome.started_by == "ui" and not welcome.in_use:
                background.stop(self._home)
        return welcome

    async def trust(self) -> Welcome:
        """Have it trust the folder's project."""
        return await background.join(self._home, self._folder, self._settings, trusts=True)

    async def _join(self, restart: bool) -> Welcome:
        if restart:
            background.stop(self._home)
        if background.listener_of(self._home.socket) is None:
            if self._home.service_variables.exists():
                service.start(self._home)
            else:
                background.start(self._home, self._flags)
        return await background.join(self._home, self._folder, self._settings)


def _is_stale(welcome: Welcome) -> bool:
    return welcome.other_build or bool(welcome.differences)


def _restart_helps(welcome: Welcome) -> bool:
    """Whether a new server would differ less. The service keeps its own keys and settings."""
    return welcome.other_build or (_is_stale(welcome) and welcome.started_by != "service")


def _how(welcome: Welcome) -> str:
    if welcome.other_build:
        return "It runs another build of turngate."
    return f"It differs from this terminal in: {', '.join(welcome.differences)}."


def _wants_restart(welcome: Welcome) -> bool:
    """Ask whether to restart a stale server or to join it. Any other answer ends the command."""
    news = f"A turngate server is running. {_how(welcome)}"
    choices = {"j": False}
    if _restart_helps(welcome):
        choices["r"] = True
        question = "[j]oin it as it is, [r]estart it, which ends its turns and clients, or [Q]uit: "
    else:
        news += (
            "\nIt is the service, which takes its settings from turngate.toml, and its keys from"
            " the terminal that last ran `turngate service install`."
        )
        question = "[j]oin it as it is, or [Q]uit: "
    answer = _ask(f"{news}\n{question}")
    if answer not in choices:
        raise OSError("the server was left as it is")
    return choices[answer]


def _wants_trust(welcome: Welcome) -> bool:
    """Ask before the UI does, which has by then chosen a read-only sandbox for its first thread."""
    question = (
        f"Do you trust {explicit(str(welcome.project_to_trust))}?\nThe agent may then edit it"
        " without asking, and its .codex can run programs outside the sandbox. [y/N]: "
    )
    return _ask(question) == "y"


def _ask(question: str) -> str:
    """The first letter of the user's answer, in lower case."""
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower()[:1]


def _become(argv: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execv(argv[0], argv)
