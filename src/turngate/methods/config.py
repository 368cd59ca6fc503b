"""Reading and writing configuration, and what it allows."""

import asyncio
import contextlib

from msgspec.structs import replace

from turngate.config.keys import split_key
from turngate.config.model_keys import PROVIDERS_OWN_KEYS, owner_in_codex_file
from turngate.config.requirements import PROFILES
from turngate.config.settings import MEMORY_IMPORT
from turngate.methods.paging import page_of
from turngate.methods.request import Request, load_config, machine_of
from turngate.protocol.config import (
    ConfigBatchWriteParams,
    ConfigEdit,
    ConfigReadParams,
    ConfigReadResult,
    ConfigRequirementsResult,
    ConfigValueWriteParams,
    ConfigWriteResult,
    Feature,
    FeatureListResult,
    PermissionProfile,
    PermissionProfileListParams,
    PermissionProfileListResult,
)
from turngate.protocol.errors import RpcError
from turngate.protocol.wire import PageParams, Params
from turngate.providers.choice import name_to_save, without_foreign_keys
from turngate.rpc.registry import Registry
from turngate.runtime import exclusive, shared

family = Registry()

_DESCRIPTIONS = {
    "read-only": "Commands can read files, but change none and reach no network.",
    "workspace-write": "Commands can also change files in the workspace.",
    "danger-full-access": "Commands run with no sandbox.",
}
_SWITCHES = {
    "shell_tool": "The model can run commands.",
    "unified_exec": "The model's commands can have a terminal.",
    "unified_exec_tty": "The model's commands can have a terminal.",
    "request_permissions_tool": "The model can ask for one more path, or for the network.",
    "view_image": "The model can look at image files.",
    "default_mode_request_user_input": "The model can ask questions outside plan mode.",
    "hooks": "Your hooks run.",
    "plugins": "Installed plugins can be on.",
    "guardian_approval": "A model can review approvals.",
    "fast_mode": "The fast service tiers can be chosen.",
    "ultrafast_mode": "The ultrafast service tier can be chosen.",
}


@family.method("config/read", scope=shared("config"), access="users")
async def read(request: Request, params: ConfigReadParams) -> ConfigReadResult:
    config = await load_config(request, params.cwd)
    table = await without_foreign_keys(request.services.providers, config)
    if not (request.user or config.has_origins):
        await asyncio.to_thread(lambda: config.origins)  # a large file takes long
    # A flood's replies are encoded only as the client takes them, and keep no writer waiting.
    request.detach()
    await request.connection.outbox.writable()
    if request.user:
        from turngate.config.user_layer import as_read_by_user

        return as_read_by_user(config, table, include_layers=bool(params.include_layers))
    layers = [each.listed() for each in reversed(config.layers)] if params.include_layers else None
    return ConfigReadResult(table, config.origins, layers)


@family.method("configRequirements/read", scope=shared("config"), access="users")
async def read_requirements(request: Request, params: Params) -> ConfigRequirementsResult:
    config = await load_config(request)
    return ConfigRequirementsResult(config.requirements.describe())


@family.method("config/value/write", scope=exclusive("config"), access="users")
async def write_value(request: Request, params: ConfigValueWriteParams) -> ConfigWriteResult:
    edit = ConfigEdit(params.key_path, params.value, params.merge_strategy)
    return await _write(request, [edit], params, reload=False)


@family.method("config/batchWrite", scope=exclusive("config"), access="users")
async def write_batch(request: Request, params: ConfigBatchWriteParams) -> ConfigWriteResult:
    return await _write(request, params.edits, params, reload=bool(params.reload_user_config))


async def _write(
    request: Request,
    edits: list[ConfigEdit],
    params: ConfigValueWriteParams | ConfigBatchWriteParams,
    *,
    reload: bool,
) -> ConfigWriteResult:
    edits = [await _with_provider(request, edit) for edit in edits]
    file_path = params.file_path or await _file_for(request, edits)
    loader = request.services.config.of(request.user)
    result = await loader.write(edits, file_path, params.expected_version)
    changed = {split_key(edit.key_path)[0] for edit in edits}
    if not request.user:
        request.services.telemetry.reload()
    if "projects" in changed:
        await machine_of(request).launcher.follow_trust()
    if reload or "plugins" in changed:
        await request.services.reconfigurer.reload(request.user)
    return result


async def _file_for(request: Request, edits: list[ConfigEdit]) -> str | None:
    """`turngate.toml`, if `config.toml` would give this effort or tier to another provider."""
    services = request.services
    if edits and all(edit.key_path in PROVIDERS_OWN_KEYS and edit.value for edit in edits):
        with contextlib.suppress(RpcError):  # the write may be what mends the configuration
            config = await load_config(request)
            owner = owner_in_codex_file(config, edits[0].key_path)
            if owner and owner != await services.providers.default_provider(config):
                return str(services.home.own_config)
    return None


async def _with_provider(request: Request, edit: ConfigEdit) -> ConfigEdit:
    """The edit, with its provider in the name if it sets a model that needs that."""
    if edit.key_path == "model" and isinstance(edit.value, str):
        with contextlib.suppress(RpcError):  # the write may be what mends the configuration
            config = await load_config(request)
            name = await name_to_save(request.services.providers, config, edit.value)
            return replace(edit, value=name)
    return edit


@family.method("permissionProfile/list", scope=shared("config"), access="users")
async def list_profiles(
    request: Request, params: PermissionProfileListParams
) -> PermissionProfileListResult:
    config = await load_config(request, params.cwd)
    ids, cursor = page_of(config.sandbox.profile_ids, str, params)
    descriptions = {name: _DESCRIPTIONS[mode] for name, mode in PROFILES.items()}
    descriptions |= {name: each.description or "" for name, each in config.profiles.tables.items()}
    page = [
        PermissionProfile(name, descriptions[name] or None, config.sandbox.allows_profile(name))
        for name in ids
    ]
    return PermissionProfileListResult(page, cursor)


@family.method("experimentalFeature/list", scope=exclusive("config"), access="users")
async def list_features(request: Request, params: PageParams) -> FeatureListResult:
    """List the feature switches, of which only those that change something here count."""
    config = await load_config(request)
    imports_memory = config.settings.features.get(MEMORY_IMPORT) is True
    features = [Feature(MEMORY_IMPORT, "Import another agent's memory.", imports_memory)]
    for name, description in _SWITCHES.items():
        enabled = getattr(config.restrictions.features, name)
        features.append(Feature(name, description, enabled, default_enabled=True))
    return FeatureListResult(*page_of(features, lambda each: each.name, params))
