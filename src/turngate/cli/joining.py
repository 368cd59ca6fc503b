"""The server's side of `turngate ui`: it takes a terminal's variables, and says how the two differ.

Commands get the variables of the terminal that opened their folder. Keys and settings belong to
the whole server, so only a restart changes them.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turngate.protocol.config import FlagsSource, UserSource
from turngate.protocol.errors import RpcError, shutting_down
from turngate.protocol.joining import JOIN, JoinParams, Starter, Welcome
from turngate.server.app import AppServer, services_of
from turngate.server.call import Call
from turngate.services import Services

if TYPE_CHECKING:
    from turngate.config.resolved import Config

_REMEMBERED_FOLDERS = 256
_SANDBOX_KEYS = ("sandbox_mode", "default_permissions")
_PROXY_VARIABLE = re.compile(r"(?i:(?:https?|all|no)_proxy)")


def build_stamp() -> str:
    """A digest of the installed files' places and times, which any upgrade changes."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return _digest([(str(file), file.stat().st_mtime_ns) for file in files])


def settings_digest(overrides: Mapping[str, Any]) -> str:
    return _digest(list(overrides.items())) if overrides else ""


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def server_variables(config: "Config", environ: Mapping[str, str]) -> dict[str, str]:
    """The variables with which a server reaches its providers and MCP servers."""
    from turngate import certificates
    from turngate.config.vendors import SECRET_VARIABLES, VENDORS

    # A gateway's key without the gateway's address would go to the vendor.
    addresses = (vendor.url_variable for vendor in VENDORS.values())
    names = {*config.secret_variables, *SECRET_VARIABLES, *addresses, *certificates.VARIABLES}
    return {
        name: value
        for name, value in environ.items()
        if value and (name in names or _PROXY_VARIABLE.fullmatch(name))
    }


def welcome_terminals(
    app: AppServer, overrides: Mapping[str, Any], started_by: Starter | None
) -> None:
    """Have a server answer `turngate ui`."""
    services = services_of(app)
    build = build_stamp()
    terminals: set[int] = set()  # a UI counts from its join, since it connects a moment later

    @app.method(JOIN)
    async def join(call: Call, params: JoinParams) -> Welcome:
        if not services.phase.ready:
            raise shutting_down()
        terminals.intersection_update([pid for pid in terminals if is_running(pid)])
        in_use = bool(terminals - {params.pid}) or _has_work(services)
        terminals.add(params.pid)
        environ = _parsed(params.variables)
        _remember(services, params.cwd, environ)
        if params.build != build:  # so load nothing more: the files are the new build's
            return Welcome(started_by, in_use, other_build=True)

        welcome = Welcome(started_by, in_use)
        # A service's flags, or those typed after `app-server`, are meant for every terminal.
        cares = params.settings or started_by == "ui"
        if cares and params.settings != settings_digest(overrides):
            welcome.differences = ("the settings on the command line",)
        try:
            await _describe_folder(services, params, environ, welcome=welcome)
        except RpcError as error:  # still a welcome: the fault may be in flags that a restart drops
            welcome.problem = error.message
        return welcome


async def _describe_folder(
    services: Services, params: JoinParams, environ: Mapping[str, str], welcome: Welcome
) -> None:
    """Add to the welcome what follows from the folder's configuration."""
    from turngate.config.trust import trust_project
    from turngate.providers import choice

    if params.trusts:
        await trust_project(services.config, params.cwd, services.launcher.written.is_being_written)
    config = await services.config.load(params.cwd)
    for name, value in sorted(server_variables(config, environ).items()):
        # `.env` wins over the environment, so a restart would not change what it sets.
        if name not in config.file_variables and services.environ.get(name) != value:
            welcome.differences += (name,)
    mode = config.sandbox.mode()
    if _ui_misreads_sandbox(config, services.home.config):
        welcome.sandbox_mode = mode
        welcome.project_sets_sandbox = any(
            layer.is_projects and layer.raw.keys() & _SANDBOX_KEYS for layer in config.layers
        )
    if not config.trust:
        welcome.project_to_trust = str(config.project_root)
    providers = services.providers
    if not await providers.is_set_up(config, await providers.default_provider(config)):
        welcome.problem = await choice.problem(providers, config)
        welcome.lacks_key = bool(welcome.problem)


def is_running(pid: int) -> bool:
    """Whether a process is there, and no zombie."""
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def _has_work(services: Services) -> bool:
    return len(services.hub.connections) > 1 or any(
        thread.turn or services.threads.resources[thread.id].terminals.in_background()
        for thread in services.loaded_threads()
    )


def _parsed(variables: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in variables.split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def _remember(services: Services, folder: str, environ: dict[str, str]) -> None:
    environs = services.folder_environs
    environs.pop(folder, None)
    # The sandbox makes the server's temporary folder writable, and no other.
    variables = {name: value for name, value in environ.items() if name != "TMPDIR"}
    if "TMPDIR" in services.environ:
        variables["TMPDIR"] = services.environ["TMPDIR"]
    environs[folder] = variables
    if len(environs) > _REMEMBERED_FOLDERS:
        del environs[next(iter(environs))]


def _ui_misreads_sandbox(config: "Config", shared_file: Path) -> bool:
    """Whether the UI, which asks for a sandbox by its own reading of the files, would be wrong.

    It knows nothing of our flags, profile and turngate.toml, and obeys a project's file that
    nobody vouches for.
    """
    sources = (layer.source for key in _SANDBOX_KEYS if (layer := config.origin_of(key)))
    return any(layer.held_back for layer in config.layers) or any(
        isinstance(source, FlagsSource | UserSource) and source != UserSource(str(shared_file))
        for source in sources
    )
