"""`skills/*`: listing skills, switching them on and off, and adding folders of them."""

from turngate.config.errors import ConfigError
from turngate.config.settings import SkillSwitch
from turngate.methods.request import Request, load_config, machine_of
from turngate.protocol import skills as wire
from turngate.protocol.errors import invalid_params
from turngate.rpc.registry import Registry
from turngate.runtime import exclusive, shared
from turngate.skills.switches import listed_path, write_switch

family = Registry()


@family.method("skills/list", access="users", scope=shared("config"))
async def list_skills(request: Request, params: wire.SkillsListParams) -> wire.SkillsListResponse:
    entries = []
    for cwd in params.cwds or [request.services.folder_of(request.user)]:
        folder = request.services.folder_of(request.user, cwd)
        try:
            config = await load_config(request, folder)
        except ConfigError as error:
            entries.append(wire.SkillsListEntry(cwd, [], [wire.SkillErrorInfo(folder, str(error))]))
            continue
        found = await machine_of(request).skills.load(folder, config, params.force_reload)
        entries.append(wire.SkillsListEntry(cwd, found.skills, found.errors))
    return wire.SkillsListResponse(entries)


@family.method("skills/extraRoots/set", access="users", scope=exclusive("config"))
def set_extra_roots(request: Request, params: wire.SkillsExtraRootsSetParams) -> None:
    machine_of(request).skills.set_extra_roots(params.extra_roots)


@family.method("skills/config/write", scope=exclusive("config"), access="users")
async def write_config(
    request: Request, params: wire.SkillsConfigWriteParams
) -> wire.SkillsConfigWriteResponse:
    name = (params.name or "").strip() or None
    if bool(name) == bool(params.path):
        raise invalid_params("skills/config/write requires exactly one of path or name")
    filesystem = machine_of(request).filesystem
    path = params.path and await filesystem.run(listed_path, params.path)
    wanted = SkillSwitch(name, path, params.enabled)
    return wire.SkillsConfigWriteResponse(
        await write_switch(request.services.config.of(request.user), wanted, filesystem)
    )
