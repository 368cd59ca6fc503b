"""The sandbox of a `command/exec`, from its params and the configuration."""

import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from turngate.config.commands import configured_commands
from turngate.config.resolved import Config
from turngate.exec.environment import command_environment, without_secrets
from turngate.exec.launcher import Launcher
from turngate.exec.sandbox.policy import Sandbox
from turngate.methods.request import Request, load_config, machine_of
from turngate.protocol import processes as wire
from turngate.protocol.errors import RpcError
from turngate.protocol.permissions import NamedProfile
from turngate.protocol.policy import SandboxPolicy


async def confinement(
    request: Request, params: wire.CommandExecParams, cwd: str
) -> tuple[Sandbox | None, Mapping[str, str]]:
    """The sandbox and the variables for a command that runs in `cwd`."""
    machine = machine_of(request)
    workspace = request.services.folder_of(request.user)
    config = await load_config(request, cwd)
    policy, profile = _permissions(params, config, cwd, workspace)
    revealed = config.settings.sandbox_reveal
    sandbox = machine.launcher.sandbox(
        policy,
        [workspace],
        revealed=revealed,
        trusted_projects=config.trusted_projects,
        commands=configured_commands(config),
    )
    rules = config.settings.shell_environment_policy
    environ = command_environment(machine.environ, rules, config.secret_variables)
    if sandbox:
        sandbox = sandbox.under(profile, *config.sandbox.required_rules)
        environ = without_secrets(environ, config.secret_values(machine.environ), revealed)
    if sandbox and sandbox.network and await _rules_limit_hosts(config, machine.launcher):
        sandbox = dataclasses.replace(sandbox, network=False)  # it has no proxy to apply them
    return sandbox, environ


async def _rules_limit_hosts(config: Config, launcher: Launcher) -> bool:
    from turngate.tools import commands  # slow to load, and most commands have no network

    try:
        hosts = (await commands.load_all_rules(config, launcher)).hosts
    except commands.RulesError as error:
        raise RpcError(str(error), "invalidConfig") from None
    return bool(hosts.denied or hosts.asked)


def _permissions(
    params: wire.CommandExecParams, config: Config, cwd: str, workspace: str
) -> tuple[SandboxPolicy, NamedProfile | None]:
    """A command's policy, and the profile whose rules hold. It raises if they are ruled out."""
    chosen = params.permission_profile
    if chosen is None and not params.sandbox_policy:
        chosen = config.sandbox.default_profile()
    if chosen is not None:
        name: str | None = chosen
        policy, profile = config.sandbox.profile(chosen, workspace, [workspace])
    else:
        name = config.sandbox.standing_profile()
        policy = params.sandbox_policy or config.sandbox.policy()
        whole = config.profiles.resolve(name, workspace, [workspace]) if name else None
        profile = whole and whole.under(policy, [workspace])
    has_domains = bool(profile and profile.has_domains)
    config.checks.check_command(policy, chosen if profile else None, has_domains=has_domains)
    if name and profile:  # what a thread in `cwd` would be denied
        there = config.profiles.resolve(name, cwd, [cwd, str(config.project_root or cwd)])
        denials = (rule for rule in there.rules if rule.access != "write" and rule.below)
        profile = replace(profile, rules=tuple(dict.fromkeys([*profile.rules, *denials])))
    return policy, profile
