"""What all wire types share."""

import os
import time
from typing import Annotated, Any, ClassVar

import msgspec

Json = dict[str, Any]
AbsolutePath = Annotated[str, msgspec.Meta(pattern=r"^/[^\x00]*$")]
PathText = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]
"""A path that may be relative, or even empty."""
NonEmptyPath = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]+$")]
PageSize = Annotated[int, msgspec.Meta(ge=0)]


class Wire(msgspec.Struct, rename="camel"):
    """The base of all wire types. Fields are camelCase on the wire; unknown ones are ignored."""


class Params(Wire):
    """The base class of a method's params. Declare its fields with annotations.

    They are camelCase on the wire, and a request whose params do not fit them is refused.
    """

    experimental_fields: ClassVar[tuple[str, ...]] = ()
    """Attributes that only a client with the `experimentalApi` capability may set."""


class PageParams(Params, kw_only=True):
    """The params of a method that gives a list, a page at a time."""

    cursor: str | None = None
    limit: PageSize | None = None


class Notification(Wire):
    method: ClassVar[str]


class ServerRequest(Wire):
    """A request from the server to a client."""

    method: ClassVar[str]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
"""The pattern of an id, such as a thread's."""


def new_id() -> str:
    """A UUIDv7, which the standard library offers only from Python 3.14. They sort by age."""
    ms, ns = divmod(time.time_ns(), 1_000_000)
    stamp = f"{ms:012x}"
    noise = f"{ns * 4096 // 1_000_000:03x}{os.urandom(9).hex()[1:]}"
    variant = "89ab"[int(noise[3], 16) & 3]
    return f"{stamp[:8]}-{stamp[8:]}-7{noise[:3]}-{variant}{noise[4:7]}-{noise[8:]}"
