"""What a host registers and calls. A server sets no signal handler, loop policy or log handler."""

import asyncio
import contextlib
import inspect
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from turngate.config.home import Home
from turngate.host import HostOptions, NodeLink
from turngate.limits import Limits
from turngate.methods import FAMILIES
from turngate.methods.unserved import refusal
from turngate.principal import Principal
from turngate.protocol.errors import RpcError, shutting_down
from turngate.rpc.connection import CLIENT, Role
from turngate.rpc.registry import Access, Method, Registry, ScopeRule, params_type
from turngate.rpc.request import Request
from turngate.runtime import Periodic, Scope
from turngate.server.call import Call
from turngate.server.greeting import greet
from turngate.server.lifecycle import Lifecycle
from turngate.services import Services
from turngate.transports.listener import STDIO
from turngate.version import RELEASE

if TYPE_CHECKING:
    from turngate.providers.model import Provider
    from turngate.server.answering import RequestHandler
    from turngate.server.client import Client
    from turngate.server.cron import Cron
    from turngate.server.observer import EventKind
    from turngate.tools.environments.environment import NewEnvironment
    from turngate.tools.host_tools import ApprovalRule
    from turngate.transports.asgi import AsgiEndpoint, Authenticate
    from turngate.transports.tokens import Auth
    from turngate.turns.turn import Backend, RequestCheck

log = logging.getLogger(__name__)
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Awaitable[object]])
Check = TypeVar("Check", bound="RequestCheck")


class AppServer:
    """An agent server, with any methods, tools and agent that its host adds.

    Making one does no I/O. `async with` or `serve` runs it, once. docs/library.md has each option.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        backend: "Backend | None" = None,
        provider: "Provider | None" = None,
        environments: "Mapping[str, NewEnvironment] | None" = None,
        store: str | os.PathLike[str] | None = None,
        environ: Mapping[str, str] | None = None,
        limits: Limits | None = None,
        private_paths: Sequence[Path] = (),
        node_link: NodeLink | None = None,
        program: str | None = None,
        workspaces: str | os.PathLike[str] | None = None,
    ) -> None:
        environ = os.environ if environ is None else environ
        self._config = dict(config or {})
        host = HostOptions(
            backend=backend,
            provider=provider,
            environments=dict(environments or {}),
            store=store,
            environ=environ,
            program=program,
            resumes_turns=self._config.get("resume_turns") is True,
        )
        if node_link and not host.database:
            raise ValueError('`node_link` needs store="postgresql://HOST/DATABASE"')
        self._services = Services(
            home=Home(home, environ),
            host=host,
            overrides=host.overrides() | self._config,
            environ=host.database.without_password() if host.database else environ,
            private_paths=private_paths,
            limits=limits or Limits(),
            registry=Registry(FAMILIES),
            refuse=lambda connection, request: refusal(self._services, connection, request),
            greet=lambda connection, params: greet(self._lifecycle, connection, params),
        )
        if workspaces is not None:
            from turngate.exec.team.enclosure import gain_right_to_enter

            gain_right_to_enter()
            self._services.home.workspaces = Path(workspaces).resolve()
        self._lifecycle = Lifecycle(self._services, node_link)
        self._cron_names: set[str] = set()

    @property
    def home(self) -> Home:
        """The server's paths. `home.system` is the folder of the administrator's requirements."""
        return self._services.home

    def method(
        self, name: str, *, scope: ScopeRule = None, access: Access = "admins"
    ) -> Callable[[F], F]:
        """Serve `async def handler(call: Call, params: SomeParams)` under this name.

        `scope` is its queue, or a function from the params to its queue. On a team's server,
        `access` says who may call it.
        """

        def register(handler: F) -> F:
            async def handle(request: Request[Services], params: object) -> object:
                return await handler(Call(request), params)

            params = params_type(name, handler, may_be_plain=False)
            method = Method(
                name, handle, params, access=access, scope=scope, shares_queue=not callable(scope)
            )
            self._services.registry.add(method)
            return handler

        return register

    def tool(
        self,
        *,
        approval: "ApprovalRule" = False,
        default: bool = True,
        read_only: bool = False,
        parallel: bool = False,
    ) -> Callable[[F], F]:
        """Offer `async def name(call: ToolCall, ...)` to the model, described by its docstring.

        `approval` says whether a call needs one, and may be a function of the arguments. Without
        `default`, only `set_tools` turns it on. Plan mode and reviews run it only if it is
        `read_only`. Calls of `parallel` tools may overlap.
        """

        def register(function: F) -> F:
            self._services.host.tools.add(
                function, approval=approval, default=default, read_only=read_only, parallel=parallel
            )
            return function

        return register

    async def set_tools(self, thread_id: str, names: Collection[str] | None) -> None:
        """Choose the host's tools for a thread's next turns, for good. None: the default ones."""
        from turngate.core.editing import set_host_tools
        from turngate.core.threads import thread_scope

        services = self._services
        services.host.tools.check(names or ())
        chosen = None if names is None else list(names)
        change = partial(set_host_tools, services.threads, thread_id, chosen)
        try:
            await services.scheduler.run(
                "set tools", thread_scope(thread_id), change, owner=services.background
            )
        except RpcError as error:
            if not (services.router and error.reason == "threadHasWriter"):
                raise
            from turngate.cluster.host_tools import SET_TOOLS
            from turngate.cluster.role import HOST

            async with self._connect("host", None, HOST) as client:
                await client.call(SET_TOOLS, {"threadId": thread_id, "names": chosen})

    def on(self, *kinds: "EventKind") -> Callable[[F], F]:
        """Give `async def observe(event)` these events of every thread, or else all of them."""
        from turngate.server.observer import Observer

        def register(handler: F) -> F:
            _check_async(handler, arguments=(1,))
            services = self._services
            limits = services.limits
            observer = Observer(
                handler, kinds, tasks=services.background, backlog_bytes=limits.backlog_bytes
            )
            services.hub.observers.append(observer)
            name = f"{observer.name} #{len(services.hub.observers)}"
            services.closers[name] = partial(observer.close, limits.flush_seconds)
            return handler

        if any(map(inspect.isfunction, kinds)):
            raise TypeError("write @app.on(SomeEvent), or @app.on() for all events")
        return register

    def before_model_request(self, check: Check) -> Check:
        """Await `check(request: PendingRequest)` before each one. An exception fails the turn."""
        _check_async(check, arguments=(1,))
        self._services.host.request_checks.append(check)
        return check

    def every(self, seconds: float) -> Callable[[F], F]:
        """Run `async def work()` at the start, and again this long after each run ends."""

        def register(work: F) -> F:
            self._lifecycle.add_worker(
                partial(Periodic, work.__name__, work, seconds, self._services.workers)
            )
            return work

        return register

    def cron(self, expression: str, *, timezone: str = "UTC") -> Callable[[F], F]:
        """Run `async def work()` at these times, on one of the servers that share the store."""
        from turngate.server.cron import Cron

        def register(work: F) -> F:
            _check_async(work, arguments=(0, 1))
            cron = Cron(work, expression, timezone)
            if cron.name in self._cron_names:
                raise ValueError(f"{cron.name} is already registered; rename one function")
            self._cron_names.add(cron.name)
            self._lifecycle.add_worker(partial(self._start_cron, cron))
            return work

        return register

    def submit(
        self, name: str, scope: Scope, work: Callable[[], Awaitable[T]]
    ) -> asyncio.Future[T]:
        """Queue a background job. No disconnect skips it, and shutdown waits for it."""
        if not self._services.phase.accepting:
            raise shutting_down()
        return self._services.scheduler.queue(name, scope, work, owner=self._services.background)

    def asgi(
        self, authenticate: "Authenticate", *, origins: Collection[str] = ()
    ) -> "AsgiEndpoint":
        """Make the WebSocket endpoint an ASGI application. Serve it inside `async with app`."""
        from turngate.transports.asgi import AsgiEndpoint

        endpoint = AsgiEndpoint(
            self._services.hub,
            self._services.tasks.child("asgi"),
            authenticate=authenticate,
            origins=origins,
            admit=lambda user: self._services.team.admit(user),
        )
        self._lifecycle.listeners.append(endpoint)
        return endpoint

    async def __aenter__(self) -> Self:
        if self._config and self._services.host.warns_of_config:
            _warn_of_unknown_settings(self._config)
        await self._lifecycle.start()
        return self

    async def __aexit__(self, kind: object = None, *_: object) -> None:
        is_ctrl_c = kind in (KeyboardInterrupt, asyncio.CancelledError)
        await self._lifecycle.end(hand_over=not is_ctrl_c)

    async def serve(
        self,
        url: str = STDIO,
        *,
        auth: "Auth | None" = None,
        advertise: str | None = None,
        on_ready: Callable[[str], object] | None = None,
    ) -> None:
        """Listen until `stop` or the end of stdin, then shut down. `on_ready` gets the real URL."""
        async with self:
            await self._lifecycle.serve(url, auth=auth, advertise=advertise, on_ready=on_ready)

    def stop(self, *, hand_over: bool = False) -> None:
        """Have `serve` shut down. A second call skips the waits, but still records the turns.

        With `hand_over` and `resume_turns`, the turns are left for the next server to go on with.
        """
        self._lifecycle.stop(hand_over=hand_over)

    async def is_ready(self) -> bool:
        """Whether the server runs, is not shutting down, and can use its store."""
        return self._lifecycle.has_started and not await self._services.hub.why_not_ready()

    def connect(
        self,
        name: str = "host",
        *,
        on_request: "RequestHandler | None" = None,
        user: Principal | str | None = None,
    ) -> contextlib.AbstractAsyncContextManager["Client"]:
        """Open a client in this process. `on_request` answers approvals and other requests.

        With a `user`, it reaches only what they do. A name keeps the rights that are on record.
        """
        return self._connect(name, on_request, CLIENT, user)

    @contextlib.asynccontextmanager
    async def _connect(
        self,
        name: str,
        on_request: "RequestHandler | None",
        role: Role,
        user: Principal | str | None = None,
    ) -> AsyncIterator["Client"]:
        from turngate.server.client import Client

        if not self._lifecycle.has_started:
            raise RuntimeError("enter the server first: async with app, app.connect() as client")
        principal = None if user is None else await self._services.team.admit(user)
        client = Client(self._services, on_request, role, user=principal)
        with contextlib.closing(client):
            self._lifecycle.clients.add(client)
            info = {"name": name, "version": RELEASE}
            capabilities = {"experimentalApi": True}
            await client.call("initialize", {"clientInfo": info, "capabilities": capabilities})
            yield client

    def _start_cron(self, cron: "Cron") -> None:
        services = self._services
        cron.start(
            services.store.database, workers=services.workers, background=services.background
        )


def _warn_of_unknown_settings(config: Mapping[str, object]) -> None:
    """Clients are told of these too, but a host may read none of that."""
    from turngate.config.unused import unknown_keys

    if unknown := unknown_keys(config):
        log.warning("`config` has no setting %s", ", ".join(unknown))


def _check_async(function: Callable[..., object], *, arguments: Collection[int]) -> None:
    count = len(inspect.signature(function).parameters)
    if not (inspect.iscoroutinefunction(function) and count in arguments):
        counts = " or ".join(map(str, arguments))
        raise TypeError(f"{function!r} must be an async function with {counts} parameter")


def services_of(app: AppServer) -> Services:
    """A server's parts, for turngate's own commands. They are no part of the library."""
    return app._services
