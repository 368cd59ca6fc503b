"""The type that a host wants a turn's answer in: its schema, and the check of the answer."""

import inspect
from typing import Generic, TypeVar, cast

import msgspec

from turngate.protocol.wire import Json
from turngate.providers.output_schemas import closed, whole_schema
from turngate.tools.parameters import parameter_for

T = TypeVar("T")
_NAME = "output"


class OutputType(Generic[T]):
    """Any type that a tool's parameter may have. Providers want an object, so others get one."""

    def __init__(self, kind: type[T]) -> None:
        declared = inspect.Parameter(_NAME, inspect.Parameter.KEYWORD_ONLY, annotation=kind)
        try:
            self._parameter = parameter_for(declared)
        except TypeError as error:
            raise TypeError(f"`output` cannot be checked: {error}") from error
        around = whole_schema(self._parameter.schema)
        inner = around["properties"][_NAME]
        self._is_wrapped = "properties" not in inner
        self.schema: Json = closed(around if self._is_wrapped else inner)

    def parse(self, text: str) -> T:
        """The value that an answer stands for. A host's validators may raise anything."""
        answer = msgspec.json.decode(text)
        value, _ = self._parameter.check(answer if self._is_wrapped else {_NAME: answer})
        return cast(T, value)
