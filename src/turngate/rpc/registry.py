"""One record a method: its types, its scope and its handler."""

import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.wire import Params
from turngate.runtime import Scope

Handler = Callable[[Any, Any], Any]
H = TypeVar("H", bound=Handler)
ScopeRule = Scope | Callable[[Any], Scope | None] | None
Access = Literal["admins", "users", "owner"] | Callable[[Any], Iterable[str | None]]
"""Who may call a method, besides the admins: nobody, any user, or the owner of the thread in its
`threadId`. A function gives the ids of all threads in the params that the caller must own."""
_NULL = msgspec.Raw(b"null")


class Reserve(NamedTuple):
    """Places that each connection keeps for a method, so that it answers when nothing else does.

    Its requests pass a closed gate and a full queue, and stay out of the journal.
    """

    name: str
    """Names the limit when the places are taken."""
    places: int


def params_type(name: str, handler: Handler, *, may_be_plain: bool) -> type[Params]:
    """The type of a handler's params, from its annotation. Raises if it is not written as one."""
    try:
        signature = inspect.signature(handler, eval_str=True)
    except NameError as error:
        raise TypeError(f"{name}: {error}; define its types at the top of a module") from None
    annotations = [parameter.annotation for parameter in signature.parameters.values()]
    takes_params = len(annotations) == 2 and Params in getattr(annotations[1], "__mro__", ())
    if not (takes_params and (may_be_plain or inspect.iscoroutinefunction(handler))):
        raise TypeError(f"{name}: write it as async def handler(call, params: SomeParams)")
    found: type[Params] = annotations[1]
    return found


class Method:
    """All that the server knows of one method."""

    def __init__(
        self,
        name: str,
        handler: Handler,
        params: type[Params],
        *,
        access: Access = "admins",
        scope: ScopeRule = None,
        experimental: bool = False,
        reserve: Reserve | None = None,
        needs_thread: bool = False,
        shares_queue: bool = False,
    ) -> None:
        fitting = "owner" if "thread_id" in params.__struct_fields__ else "users"
        if not callable(access) and access not in ("admins", fitting):
            raise ValueError(f'{name}: with these params, `access` is "admins" or "{fitting}"')
        self.access = access
        self.name = name
        self.handler = handler
        self.waits = inspect.iscoroutinefunction(handler)
        self.params = params
        self.scope = scope
        self.experimental = experimental
        self.reserve = reserve
        self.needs_thread = needs_thread
        """Whether it needs the loaded thread of its params, although that is not its scope."""
        self._shares_queue = shares_queue or access == "admins"

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Params]:
        return msgspec.json.Decoder(self.params)

    @cached_property
    def _experimental_fields(self) -> list[msgspec.structs.FieldInfo]:
        names = self.params.experimental_fields
        return [each for each in msgspec.structs.fields(self.params) if each.name in names]

    def parse(self, raw: msgspec.Raw, experimental_api: bool) -> Params:
        if self.experimental and not experimental_api:
            raise _needs_opt_in(self.name)
        try:
            params = self._decoder.decode(raw if raw and raw != _NULL else b"{}")
        except msgspec.DecodeError as error:
            raise invalid_params(error) from None
        if not experimental_api:
            for field in self._experimental_fields:
                if getattr(params, field.name) not in (None, field.default):
                    raise _needs_opt_in(f"{self.name}.{field.encode_name}")
        return params

    def threads_in(self, params: Any) -> list[str]:
        """The threads that the caller must own."""
        if callable(self.access):
            return [each for each in self.access(params) if each is not None]
        return [params.thread_id] if self.access == "owner" and params.thread_id is not None else []

    def is_queued_by_user(self, scope: Scope) -> bool:
        """Whether each user has a queue of their own for this scope. A thread has only one."""
        is_threads_queue = scope.key[:1] == ("thread",) and self.access != "users"
        return not (self._shares_queue or is_threads_queue)

    def scope_of(self, params: Params) -> Scope | None:
        return self.scope(params) if callable(self.scope) else self.scope


def _needs_opt_in(what: str) -> RpcError:
    return RpcError(f"{what} requires experimentalApi capability", "experimentalApiRequired")


class Registry:
    """Methods by name.

    `families` maps a module with a `family` registry to the prefixes of its methods. Such a module
    is imported when one of its methods is first asked for.
    """

    def __init__(self, families: Mapping[str, tuple[str, ...]] | None = None) -> None:
        self._methods: dict[str, Method] = {}
        self._unloaded = dict(families or {})

    def method(
        self,
        name: str,
        *,
        access: Access = "admins",
        scope: ScopeRule = None,
        experimental: bool = False,
        reserve: Reserve | None = None,
        needs_thread: bool = False,
    ) -> Callable[[H], H]:
        """Register `async def handler(request, params)`, which gives a result or None for `{}`.

        Write one that never waits as a plain `def`, which spares its requests a task.
        """

        def register(handler: H) -> H:
            method = Method(
                name,
                handler,
                params_type(name, handler, may_be_plain=True),
                access=access,
                scope=scope,
                experimental=experimental,
                reserve=reserve,
                needs_thread=needs_thread,
            )
            self.add(method)
            return handler

        return register

    def add(self, method: Method) -> None:
        if self.find(method.name):
            raise ValueError(f"method {method.name} is already registered")
        self._methods[method.name] = method

    def find(self, name: str) -> Method | None:
        if name not in self._methods:
            for module, prefixes in list(self._unloaded.items()):
                if name.startswith(prefixes) and name not in self._methods:
                    self._load(module)
        return self._methods.get(name)

    def is_loaded(self, name: str) -> bool:
        """Whether a client has called into this method's family."""
        return name in self._methods

    def __iter__(self) -> Iterator[Method]:
        for module in list(self._unloaded):
            self._load(module)
        return iter(self._methods.values())

    def _load(self, module: str) -> None:
        self._methods |= importlib.import_module(module).family._methods
        del self._unloaded[module]
