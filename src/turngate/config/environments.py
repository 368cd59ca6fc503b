"""The `[environments.NAME]` tables, each of which describes a container."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

LOCAL = "local"
"""The name of the default environment, which is the server's own machine."""


class ContainerConfig(Struct, frozen=True):
    """The image that commands run in, and the limits of a thread's commands together."""

    image: Annotated[str, Meta(pattern=r"^\w[\w./:@-]*$")]
    engine: Literal["podman", "docker"] | None = None
    """None takes podman if it is installed, and else docker."""
    memory_mb: Annotated[int, Meta(ge=16)] = 4096
    pids: Annotated[int, Meta(ge=16)] = 1024
