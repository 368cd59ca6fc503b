"""`hooks/list`. A client trusts a hook by writing its hash into the user's configuration."""

from turngate.config.errors import ConfigError
from turngate.hooks.discovery import FoundHooks, discover, has_hooks
from turngate.methods.request import Request
from turngate.principal import Principal
from turngate.protocol.hooks import (
    HookErrorInfo,
    HooksListEntry,
    HooksListParams,
    HooksListResponse,
)
from turngate.rpc.registry import Registry
from turngate.runtime import shared
from turngate.services import Services
from turngate.threads.settings import Settings

family = Registry()


@family.method("hooks/list", access="owner", scope=shared("config"), needs_thread=True)
async def list_hooks(request: Request, params: HooksListParams) -> HooksListResponse:
    services = request.services
    thread = services.threads.get(params.thread_id) if params.thread_id else None
    user = thread.user if thread else request.user
    entries = []
    for cwd in params.cwds or [thread.settings.cwd if thread else services.folder_of(user)]:
        found = await _hooks_in(services, cwd, user, thread.settings if thread else None)
        hooks = [each.listing for each in found.hooks]
        entries.append(HooksListEntry(cwd, hooks, found.warnings, errors=found.errors))
    return HooksListResponse(entries)


async def _hooks_in(
    services: Services, cwd: str, user: Principal | None, settings: Settings | None
) -> FoundHooks:
    """A folder's hooks, under a thread's overrides if its settings are given."""
    overrides = settings.config if settings else {}
    try:
        config = await services.config.of(user).load(services.folder_of(user, cwd), overrides)
    except ConfigError as error:
        return FoundHooks([], [], [HookErrorInfo(error.place, error.problem)])
    found = FoundHooks([], [], [])
    if has_hooks(config):
        machine = services.machine(user)
        disabled = settings.disabled_plugin_ids if settings else []
        found = await machine.filesystem.run(discover, machine.home, config, disabled)
    found.warnings.extend(each.summary for each in config.warnings_about(("hooks",)))
    return found
