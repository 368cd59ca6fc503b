"""`turngate service` runs the home's server as a systemd user unit, which plain `codex` finds."""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from turngate.cli import background
from turngate.cli.joining import server_variables
from turngate.cli.process import UsageError
from turngate.config.home import Home
from turngate.config.loader import ConfigLoader
from turngate.config.resolved import Config
from turngate.disk import replace_file
from turngate.protocol.config import ConfigEdit
from turngate.protocol.errors import RpcError

UNIT = "turngate.service"
_AUTO_START = "daemon_auto_start"
"""Codex's feature for starting its own server. With it, `codex` wants a sign-in of its own."""
_UNIT_TEXT = """\
# Written by `turngate service install`, which replaces it.
[Unit]
Description=turngate, an agent server for Codex clients

[Service]
Type=exec
ExecStart={command}
EnvironmentFile={variables}
Restart=on-failure
RestartSec=2
# Only the server gets SIGTERM, so that its commands can finish within the grace period.
KillMode=mixed
TimeoutStopSec=40

[Install]
WantedBy=default.target
"""
_INSTALLED = """\
Installed and started {unit}
It has these variables of this terminal, in a file that only you can read: {names}.
Plain `codex` now opens on turngate. These still run Codex's own engine:
  codex exec, codex review, and codex with -c, -p or --no-daemon (in 0.173.0 also --search)
To keep it running after you log out: loginctl enable-linger"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["install", "uninstall"])
    parser.add_argument(
        "--env",
        action="append",
        default=[],
        metavar="NAME",
        help="a variable to give the service, besides PATH and the providers' keys",
    )


async def run(arguments: argparse.Namespace) -> int:
    home = Home(None, os.environ)
    unit = _unit_file(home)
    with background.exclusively(home), contextlib.closing(ConfigLoader(home, {})) as loader:
        if arguments.action == "install":
            await _install(home, unit, arguments, loader=loader)
        else:
            _uninstall(home, unit)
            await _restore_auto_start(home, loader)
    return 0


def _unit_file(home: Home) -> Path:
    configuration = os.environ.get("XDG_CONFIG_HOME") or home.user / ".config"
    unit = Path(configuration, "systemd", "user", UNIT)
    if unit.exists() and _variables_line(home) not in os.fsdecode(unit.read_bytes()):
        raise UsageError(f"{unit} is not the service of {home.root}: set CODEX_HOME to its home")
    return unit


async def _install(
    home: Home, unit: Path, arguments: argparse.Namespace, loader: ConfigLoader
) -> None:
    if arguments.config:  # it would end up in the unit, which all can read
        raise UsageError(f"the service takes no -c: put its settings in {home.own_config}")
    config = await loader.load()
    variables = _variables(home, config, arguments.env)
    if background.codex_is_listening(home):
        raise OSError(
            "Codex's own server is running. Let its work finish, stop it with"
            " `codex app-server daemon stop`, and install again"
        )
    _systemctl("daemon-reload")  # before any change, in case no systemd runs here
    if background.listener_of(home.socket) is not None:
        if (await background.join(home, "/", settings="")).in_use:
            raise OSError("a turngate server is in use. Run `turngate stop` when its work is done")
        background.stop(home)

    if config.settings.features.get(_AUTO_START) is not False:
        await _switch_off_auto_start(home, loader)
    command = " ".join(map(_unit_word, background.server_command("service", ())))
    text = _UNIT_TEXT.format(command=command, variables=_variables_line(home))
    unit.parent.mkdir(parents=True, exist_ok=True)
    _write(unit, text, 0o644)
    _write(home.service_variables, _variables_text(variables), 0o600)
    _systemctl("enable", UNIT)
    start(home)
    print(_INSTALLED.format(unit=unit, names=", ".join(sorted(variables))))


def start(home: Home) -> None:
    """Start the installed service, and wait until it listens."""
    try:
        _systemctl("restart", UNIT)  # `start` does nothing while systemd thinks that it still runs
    except OSError as error:
        raise OSError(f"{error}\nTo do without the service: turngate service uninstall") from None
    if not background.wait_until_listening(home):
        raise OSError(f"the service did not start: see `journalctl --user -u {UNIT}`")


def _uninstall(home: Home, unit: Path) -> None:
    was_installed = unit.exists()
    # These go first, so that even with systemd out of reach `turngate ui` no longer needs it.
    home.service_variables.unlink(missing_ok=True)
    if home.codex_socket.resolve() == home.socket.resolve():
        home.codex_socket.unlink()
    if was_installed:
        background.stop(home)  # systemd's SIGTERM would stand for a restart, not for an end
        _systemctl("disable", "--now", UNIT)
        unit.unlink()
        _systemctl("daemon-reload")
    print("Removed the service and its keys." if was_installed else "No service is installed.")


async def _switch_off_auto_start(home: Home, loader: ConfigLoader) -> None:
    key = f"features.{_AUTO_START}"
    try:
        await loader.write([ConfigEdit(key, False, "replace")])
    except RpcError as error:
        raise OSError(f"{error}\nSet `{key} = false` in {home.config}, and install again") from None
    home.auto_start_marker.touch()
    print(f"Set `{key} = false` in {home.config}, so that Codex starts no server of its own.")


async def _restore_auto_start(home: Home, loader: ConfigLoader) -> None:
    if home.auto_start_marker.exists():
        await loader.write([ConfigEdit(f"features.{_AUTO_START}", None, "replace")])
        home.auto_start_marker.unlink()


def _variables(home: Home, config: Config, named: Sequence[str]) -> dict[str, str]:
    variables = server_variables(config, os.environ)
    for name in named:
        if name not in os.environ:
            raise UsageError(f"--env {name}: this terminal has no such variable")
        variables[name] = os.environ[name]
    return variables | {"PATH": os.environ.get("PATH", os.defpath), "CODEX_HOME": str(home.root)}


def _variables_text(variables: Mapping[str, str]) -> str:
    """The variables as systemd's `EnvironmentFile` takes them, which is as a shell would."""
    escaped = {name: re.sub(r'["\\`$]', r"\\\g<0>", value) for name, value in variables.items()}
    return "".join(f'{name}="{value}"\n' for name, value in escaped.items())


def _variables_line(home: Home) -> str:
    """The file's path for `EnvironmentFile`, which takes a pattern and expands `%`."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", str(home.service_variables)).replace("%", "%%")


def _unit_word(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%")
    return escaped if re.fullmatch(r"[\w/:.-]+", word) else f'"{escaped}"'


def _write(path: Path, text: str, mode: int) -> None:
    replace_file(path, os.fsencode(text), mode)


def _systemctl(*words: str) -> None:
    program = shutil.which("systemctl")
    if not program:
        raise OSError("this system has no systemd. `turngate ui` starts a server without it")
    done = subprocess.run([program, "--user", *words], capture_output=True, errors="replace")
    if done.returncode:
        raise OSError(f"`systemctl --user {' '.join(words)}` failed: {done.stderr.strip()}")
