"""Works out a thread's settings from the configuration, what it has kept, and a request."""

import logging
from typing import Any

import msgspec
from msgspec.structs import replace

from turngate.config.environments import LOCAL
from turngate.config.loader import ConfigLoader
from turngate.config.model_keys import applies, model_outranks_provider
from turngate.config.requirements import PROFILES
from turngate.config.resolved import Config
from turngate.config.servers_folder import absolute
from turngate.protocol import settings as wire
from turngate.protocol.config import UserSource
from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.policy import SandboxMode, SandboxPolicy
from turngate.protocol.wire import Json
from turngate.providers.choice import Choice, choose, replacement_notice, route
from turngate.providers.pool import Providers
from turngate.store.sealing import check_unsealed
from turngate.text import encodable
from turngate.threads.settings import Settings

log = logging.getLogger(__name__)

# A kept setting is taken from the configuration again only if the request overrides one of these.
_CONFIG_KEYS = {
    "approval_policy": {"approval_policy"},
    "approvals_reviewer": {"approvals_reviewer"},
    "sandbox_policy": {"sandbox_mode", "sandbox_workspace_write", "default_permissions"},
    "effort": {"model_reasoning_effort"},
    "summary": {"model_reasoning_summary"},
    "service_tier": {"service_tier"},
}
_PROVIDER_KEYS = {"effort": "model_reasoning_effort", "service_tier": "service_tier"}
"""The settings that one provider may take and another refuse, with their keys."""


def configured(config: Config) -> dict[str, Any]:
    """The settings that a new thread takes from the configuration, except its model."""
    return {
        "approval_policy": config.approval_policy,
        "approvals_reviewer": config.reviewer,
        "sandbox_policy": config.sandbox.policy(),
        "effort": config.settings.model_reasoning_effort,
        "summary": config.settings.model_reasoning_summary,
        "service_tier": config.settings.service_tier,
    }


def _touched_keys(given: Json, config: Config) -> set[str]:
    """The top-level keys that a request's `config` sets, itself or through a profile."""
    touched = {key.partition(".")[0] for key in given}
    if not touched.isdisjoint(("profile", "profiles")):
        for layer in config.layers:
            if isinstance(layer.source, UserSource) and layer.source.profile:
                touched.update(layer.table)
    return touched


async def resolve_settings(
    kept: Settings | None,
    params: wire.ThreadSetup,
    loader: ConfigLoader,
    providers: Providers,
    *,
    mode_may_mean_profile: bool = False,
) -> tuple[Settings, Config]:
    """The settings of a thread that starts, or that resumes or forks from `kept`.

    The official UI with `--remote` sends a plain `sandbox` in place of a named profile.
    """
    given = params.config or {}
    if mode_may_mean_profile and params.sandbox:  # as a key, it would outrank the profile
        given = {key: value for key, value in given.items() if key != "sandbox_mode"}
    # The order decides between a table and a dotted key in it, so what is given comes last.
    older = {key: value for key, value in kept.config.items() if key not in given} if kept else {}
    overrides = older | given
    check_unsealed(overrides)
    cwd = _cwd(params, loader.start_folder) or (kept.cwd if kept else absolute())
    if cwd != encodable(cwd):
        raise invalid_params(f"the name of {cwd} is not UTF-8; rename it, or pass another `cwd`")
    config = await loader.load(cwd, overrides)
    if config.user:
        from turngate.config.user_layer import check_thread_config

        check_thread_config(config, given)
    touched = _touched_keys(given, config)

    provider, model = await _choice(kept, params, touched, config=config, providers=providers)
    fields = {
        name: value
        for name, value in configured(config).items()
        if not kept or _CONFIG_KEYS[name] & touched
    }
    for name, key in _PROVIDER_KEYS.items():
        if fields.get(name) and key not in given:
            is_default = provider == await providers.default_provider(config)
            if not applies(config, key, provider, model, unbound=is_default):
                fields[name] = None
    if kept and provider != kept.model_provider:
        fields = dict.fromkeys(_PROVIDER_KEYS) | fields
    if "sandbox_policy" in fields:
        fields |= _configured_profile(kept, params, touched, config)
    fields |= {"cwd": cwd, "model": model, "model_provider": provider, "config": overrides}
    fields |= _given(params, "base_instructions", "developer_instructions", "dynamic_tools")
    settings = replace(kept, **fields) if kept else Settings(**fields)
    if mode_may_mean_profile:
        params = _without_projects_choice(params, config)
    policy = config.sandbox.policy(params.sandbox) if params.sandbox else None
    if mode_may_mean_profile and _means_profile(params.sandbox, settings, config):
        policy = None
    return _overridden(settings, params, policy, config=config), config


def _configured_profile(
    kept: Settings | None, params: wire.ThreadSetup, touched: set[str], config: Config
) -> dict[str, str | None]:
    """The profile of a thread that takes its sandbox from the configuration, anew if it is kept."""
    name = config.sandbox.default_profile()
    is_named = params.permissions or "default_permissions" in touched
    own = kept.profile_name if kept and kept.profile and kept.profile.restricts else None
    if is_named or not own or own == name:
        return {"permissions": name, "denials_from": None}
    if name:
        raise RpcError(
            f"the thread has the permission profile `{own}`, and the configuration `{name}`;"
            f" choose one, as with `-c default_permissions={own}`",
            "conflictingPermissions",
        )
    return {"permissions": None, "denials_from": own}


def _without_projects_choice(params: wire.ThreadSetup, config: Config) -> wire.ThreadSetup:
    """The UI's request, less an overruled choice that it has read from a project's file."""
    overruled = [choice for each in config.profiles.overruled.values() for choice in each]
    if params.permissions in overruled:
        return replace(params, permissions=None)
    if params.sandbox == "danger-full-access" and ":danger-full-access" in overruled:
        return replace(params, sandbox=None)
    return params


def _means_profile(mode: SandboxMode | None, settings: Settings, config: Config) -> bool:
    """Whether the named profile of these settings is what a client means by a plain mode."""
    name = settings.profile_name
    if not name or mode not in ("read-only", "workspace-write"):
        return False
    rules = config.profiles.resolve(name, settings.cwd, settings.workspace_roots).rules
    writes_here = any(rule.access == "write" and rule.path == settings.cwd for rule in rules)
    return mode == "workspace-write" or not writes_here


async def _choice(
    kept: Settings | None,
    params: wire.ThreadSetup,
    touched: set[str],
    *,
    config: Config,
    providers: Providers,
) -> Choice:
    provider = params.model_provider
    if not kept or "model_provider" in touched or provider not in (None, kept.model_provider):
        choice = await choose(providers, config, provider, params.model)
        is_expected = provider or params.model or not model_outranks_provider(config)
        if not is_expected and (notice := replacement_notice(config, choice)):
            log.warning("%s", notice)
        return choice
    model = params.model or (config.settings.model if "model" in touched else kept.model)
    if not model:
        return await choose(providers, config, kept.model_provider)
    if model == kept.model:  # reading its history needs no provider
        return Choice(kept.model_provider, model)
    return await route(providers, config, kept.model_provider, model, pinned=bool(provider))


async def apply_overrides(
    settings: Settings, params: wire.SettingsChange, loader: ConfigLoader, providers: Providers
) -> tuple[Settings, Config]:
    """The settings of an open thread after a request's changes, and their configuration."""
    before = settings
    fields = _given(params, "model", "effort", "summary", "disabled_plugin_ids")
    if mode := params.collaboration_mode:
        fields["model"] = mode.settings.model or fields.get("model", settings.model)
        fields["effort"] = mode.settings.reasoning_effort
        fields |= {"mode": mode.mode, "mode_instructions": mode.settings.developer_instructions}
    if (cwd := _cwd(params, loader.start_folder)) and cwd != settings.cwd:
        roots = settings.runtime_workspace_roots
        moved = roots and [cwd if root == settings.cwd else root for root in roots]
        fields |= {"cwd": cwd, "runtime_workspace_roots": moved}
    settings = replace(settings, **fields)
    config = await loader.load(settings.cwd, settings.config)
    if settings.model != before.model:
        provider, model = await route(providers, config, before.model_provider, settings.model)
        settings = replace(settings, model_provider=provider, model=model)
        if provider != before.model_provider:
            # The UI repeats the old effort in `collaborationMode` when it changes the model.
            effort = params.effort if settings.effort == before.effort else settings.effort
            settings = replace(settings, effort=effort, service_tier=None)
    # A client that knows no profiles sends back the policy that it was shown for one.
    is_echo = before.permissions and params.sandbox_policy == before.sandbox_policy
    policy = None if is_echo and not params.permissions else params.sandbox_policy
    return _overridden(settings, params, policy=policy, config=config), config


def _overridden(
    settings: Settings, params: wire.Overrides, policy: SandboxPolicy | None, config: Config
) -> Settings:
    fields = _given(params, "approval_policy", "approvals_reviewer", "runtime_workspace_roots")
    if params.permissions and policy:
        raise invalid_params("`permissions` cannot be combined with a sandbox")
    if params.permissions:
        fields |= {"permissions": params.permissions, "denials_from": None}
    elif policy:
        # Clients send a plain policy by themselves, so it lifts no denial.
        replaced = settings.profile_name
        fields |= {"sandbox_policy": policy, "permissions": None, "denials_from": replaced}
    if params.service_tier is not msgspec.UNSET:
        fields["service_tier"] = params.service_tier
    if params.environments is not None:
        fields["has_workspace"] = bool(params.environments)
        if params.environments:
            fields |= _given(params.environments[0], "runtime_workspace_roots")
    environment = config.settings.environment
    if environment != LOCAL:  # kept, so that no edit of a file moves the thread to the server
        fields["config"] = settings.config | {"environment": environment}
    settings = with_profile(replace(settings, **fields), config, is_chosen=bool(params.permissions))
    settings.check_against(config)
    return settings


def with_profile(settings: Settings, config: Config, *, is_chosen: bool = False) -> Settings:
    """The settings with their named profile read anew, so that an edit or a move takes effect."""
    settings = replace(settings, profile=None)
    if (name := settings.permissions) and (is_chosen or name not in PROFILES):
        policy, profile = config.sandbox.profile(name, settings.cwd, settings.workspace_roots)
        settings = replace(settings, sandbox_policy=policy, profile=profile)
    elif not name and (name := settings.denials_from or config.sandbox.standing_profile()):
        whole = config.profiles.resolve(name, settings.cwd, settings.workspace_roots)
        profile = whole.under(settings.sandbox_policy, settings.workspace_roots)
        settings = replace(settings, profile=profile, denials_from=name if profile else None)
    return settings


def _cwd(params: wire.Overrides, start: str | None) -> str | None:
    cwd = params.environments[0].cwd if params.environments else params.cwd
    if cwd and "\0" in cwd:
        raise invalid_params("`cwd` holds a NUL character")
    return absolute(cwd, start) if cwd else None


def _given(params: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(params, name)) is not None}
