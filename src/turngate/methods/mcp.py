"""MCP servers: their status, reloading, logins, and requests that a client makes itself."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from functools import partial

from turngate.core.threads import thread_scope
from turngate.mcp.caller import McpCaller
from turngate.mcp.definition import McpDefinition, definitions, named, wanted_by
from turngate.mcp.inventory import inventory
from turngate.mcp.server_set import ServerSet
from turngate.methods.paging import page_of
from turngate.methods.request import Request, load_config
from turngate.principal import is_admin
from turngate.protocol import mcp as wire
from turngate.protocol.wire import Params
from turngate.rpc.registry import Registry
from turngate.runtime import Scope, exclusive
from turngate.services import Services

family = Registry()
_REGISTRY = exclusive("mcp-registry")


def _on_thread_if_given(params: wire.ToolCallParams | wire.ResourceReadParams) -> Scope | None:
    return thread_scope(params.thread_id) if params.thread_id else None


@family.method("config/mcpServer/reload", scope=_REGISTRY, access="users")
async def reload(request: Request, params: Params) -> None:
    user = None if is_admin(request.user) else request.user
    await request.services.reconfigurer.reload(user, strict=True)


@family.method("mcpServerStatus/list", scope=_REGISTRY, needs_thread=True, access="owner")
async def list_status(request: Request, params: wire.StatusListParams) -> wire.StatusPage:
    held, wanted = await _configured(request, params.thread_id)
    names = sorted(name for name in wanted if params.server_name in (None, name))
    page, cursor = page_of(names, str, params)
    full = params.detail != "toolsAndAuthOnly"
    request.detach()
    async with _servers(request.services, held, {name: wanted[name] for name in page}) as servers:
        data = await inventory(request.services.mcp, servers, page, full=full)
    if not held:  # they ran for this request alone
        for status in data:
            status.runtime_status = None
    return wire.StatusPage(data, cursor)


@family.method("mcpServer/tool/call", access="owner", scope=_on_thread_if_given)
async def call_tool(request: Request, params: wire.ToolCallParams) -> wire.ToolCallResult:
    thread = request.services.threads.get(params.thread_id)
    servers, wanted = await _configured(request, thread.id)
    name = named(wanted, params.server)
    assert servers
    request.detach()
    async with servers.using(name) as server:
        await server.offered_tool(params.tool)
        return await server.call_tool(
            params.tool, params.arguments or {}, meta=params.meta or {}, caller=McpCaller(thread)
        )


@family.method("mcpServer/resource/read", access="owner", scope=_on_thread_if_given)
async def read_resource(request: Request, params: wire.ResourceReadParams) -> wire.ResourceContents:
    held, wanted = await _configured(request, params.thread_id)
    name = named(wanted, params.server)
    request.detach()
    async with (
        _servers(request.services, held, {name: wanted[name]}) as servers,
        servers.using(name) as server,
    ):
        caller = McpCaller(servers.owner.thread) if servers.owner else None
        contents = await server.read_resource(params.uri, params.meta, caller=caller)
    return wire.ResourceContents(contents, params.origin_call_id)


@family.method(
    "mcpServer/oauth/login",
    scope=lambda params: exclusive("mcp login", params.name),
    needs_thread=True,
    access="owner",
)
async def login(request: Request, params: wire.McpLoginParams) -> wire.LoginStarted:
    services = request.services
    if params.thread_id:
        thread = services.threads.get(params.thread_id)
        settings = thread.settings
        config = await services.config.of(thread.user).load(settings.cwd, settings.config)
        wanted = wanted_by(config, settings)
    else:
        config = await load_config(request)
        wanted = definitions(config, request.services.folder_of(request.user))
    definition = wanted[named(wanted, params.name)]
    completed = partial(services.hub.notify_local_clients, user=request.user)
    return await services.mcp_logins.start(
        definition, config.settings, params=params, completed=completed
    )


async def _configured(
    request: Request, thread_id: str | None
) -> tuple[ServerSet | None, Mapping[str, McpDefinition]]:
    """A thread's servers and their definitions, or else only those that the caller has set up."""
    if thread_id is None:
        config = await load_config(request)
        return None, definitions(config, request.services.folder_of(request.user))
    held = request.services.threads.resources_of(thread_id).mcp_servers
    return held, held.wanted if held else {}


@contextlib.asynccontextmanager
async def _servers(
    services: Services, held: ServerSet | None, wanted: Mapping[str, McpDefinition]
) -> AsyncIterator[ServerSet]:
    """Yield the thread's servers, or else start some that run for this request alone."""
    if held:
        yield held
        return
    with contextlib.closing(ServerSet(services.mcp, None)) as servers:
        servers.want(wanted)
        yield servers
