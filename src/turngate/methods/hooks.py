"""`hooks/list`. A client trusts a hook by writing its hash into the user's configuration."""

from turngate.config.errors import ConfigError
from turngate.hooks.discovery import FoundHooks, discover, has_hooks
from turngate.methods.request import Request
from turngate.protocol.hooks import (
    HookErrorInfo,
    HooksListEntry,
    HooksListParams,
    HooksListResponse,
)
from turngate.rpc.registry import Registry
from turngate.runtime import shared

family = Registry()


@family.method("hooks/list", access="owner", scope=shared("config"), needs_thread=True)
async def list_hooks(request: Request, params: HooksListParams) -> HooksListResponse:
    services = request.services
    entries = []
    own = services.threads.get(params.thread_id).settings if params.thread_id else None
    overrides, disabled = (own.config, own.disabled_plugin_ids) if own else ({}, [])
    user = services.threads.get(params.thread_id).user if params.thread_id else request.user
    machine = services.machine(user)
    for cwd in params.cwds or [own.cwd if own else services.folder_of(user)]:
        found = FoundHooks([], [], [])
        try:
            config = await services.config.of(user).load(services.folder_of(user, cwd), overrides)
        except ConfigError as error:
            found.errors.append(HookErrorInfo(error.place, error.problem))
        else:
            if has_hooks(config):
                found = await machine.filesystem.run(discover, machine.home, config, disabled)
            found.warnings.extend(
                each.summary for each in config.warnings if ": `hooks` has no" in each.summary
            )
        hooks = [each.listing for each in found.hooks]
        entries.append(HooksListEntry(cwd, hooks, found.warnings, errors=found.errors))
    return HooksListResponse(entries)
