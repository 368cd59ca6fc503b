"""One record a method: its types, its scope and its handler."""

import importlib
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from turngate.protocol.errors import RpcError, invalid_params
from turngate.protocol.wire import Params
from turngate.runtime import Scope

Handler = Callable[[Any, Any], Awaitable[object]]
H = TypeVar("H", bound=Handler)
ScopeRule = Scope | Callable[[Any], Scope | None] | None


class Method:
    def __init__(self, name: str, handler: Handler, scope: ScopeRule, experimental: bool) -> None:
        self.name, self.handler, self.scope, self.experimental = name, handler, scope, experimental
        try:
            signature = inspect.signature(handler, eval_str=True)
        except NameError as error:
            raise TypeError(f"{name}: {error}; define its types at the top of a module") from None
        annotations = [parameter.annotation for parameter in signature.parameters.values()]
        takes_params = len(annotations) == 2 and Params in getattr(annotations[1], "__mro__", ())
        if not (takes_params and inspect.iscoroutinefunction(handler)):
            raise TypeError(f"{name}: write it as async def handler(call, params: SomeParams)")
        self.params: type[Params] = annotations[1]
        self.result: object = signature.return_annotation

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

    def scope_of(self, params: Params) -> Scope | None:
        return self.scope(params) if callable(self.scope) else self.scope


_NULL = msgspec.Raw(b"null")


def _needs_opt_in(what: str) -> RpcError:
    return RpcError(f"{what} requires experimentalApi capability", "experimentalApiRequired")


class Registry:
    def __init__(self, families: Mapping[str, tuple[str, ...]] | None = None) -> None:
        """`families` maps a module with a `family` registry to the prefixes of its methods.

        Such a module is imported when one of its methods is first asked for.
        """
        self._methods: dict[str, Method] = {}
        self._unloaded = dict(families or {})

    def method(
        self, name: str, *, scope: ScopeRule = None, experimental: bool = False
    ) -> Callable[[H], H]:
        """Register `async def handler(call, params)`. It returns the result, or None for `{}`."""

        def register(handler: H) -> H:
            if self.find(name):
                raise ValueError(f"method {name} is already registered")
            self._methods[name] = Method(name, handler, scope, experimental)
            return handler

        return register

    def find(self, name: str) -> Method | None:
        if name not in self._methods:
            for module, prefixes in list(self._unloaded.items()):
                if name.startswith(prefixes):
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
