"""What an embedding program brings in place of the server's own parts, or beside them."""

import os
import sys
from collections.abc import AsyncGenerator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from turngate.providers.model import Event, ModelRequest, Provider
    from turngate.store.url import DatabaseUrl
    from turngate.tools.environments.environment import NewEnvironment
    from turngate.tools.host_tools import HostTools
    from turngate.turns.turn import Backend, RequestCheck


class NodeLink(msgspec.Struct, frozen=True, kw_only=True):
    """A port of this node's own, by which the nodes of a PostgreSQL store reach each other."""

    listen: str
    """`ws://IP:PORT`. Port 0 takes a free one."""
    secret: str
    """The same on all nodes. It opens the port as a bearer token does."""
    advertise: str | None = None
    """The address for the other nodes, if that is not the one in `listen`."""

    def __repr__(self) -> str:
        return f"NodeLink(listen={self.listen!r}, advertise={self.advertise!r})"


class HostOptions:
    """The backend, provider, environments, store and tools that a host has chosen."""

    def __init__(
        self,
        *,
        backend: "Backend | None",
        provider: "Provider | None",
        environments: "Mapping[str, NewEnvironment]",
        store: str | os.PathLike[str] | None,
        environ: Mapping[str, str],
        program: str | None,
        resumes_turns: bool,
    ) -> None:
        if "local" in environments:
            raise ValueError("`local` is the built-in environment; choose another name")
        self.environments = environments
        self.backend = backend
        self.program = f"host {program or _main_program()}"
        """The kind of server. Only one of the same kind goes on with its work."""
        self.resumes_turns = resumes_turns
        self.reads_resume_turns = False
        """Whether the configuration files can overrule `resumes_turns`."""
        self.starts_next_turns = True
        """Whether queues and goals go on here. Not in a server that ends with its one turn."""
        self.warns_of_config = True
        """Whether to log unknown keys of `config`. Some commands report those themselves."""
        self.store = os.fspath(store) if store else None
        self.database: DatabaseUrl | None = None
        if self.store and "://" in self.store:
            from turngate.store import url

            self.database = url.DatabaseUrl(self.store, environ)
        self.request_checks: list[RequestCheck] = []
        self.provider = provider or (_NoModel() if backend else None)

    def run_as_command(self, *, resumes_turns: bool) -> None:
        """Make this the server of `turngate app-server`, with this default."""
        self.program = "turngate"
        self.resumes_turns = resumes_turns
        self.reads_resume_turns = True
        self.warns_of_config = False

    def run_briefly(self) -> None:
        """Make this the server of `exec` or `doctor`, which ends with its one job."""
        self.starts_next_turns = False
        self.warns_of_config = False

    def run_for_team(self) -> None:
        """Make this a team's server. Only another such may go on with its users' turns."""
        self.program += " for a team"

    @cached_property
    def tools(self) -> "HostTools":
        from turngate.tools.host_tools import HostTools

        return HostTools()

    def overrides(self) -> dict[str, Any]:
        """The settings with which clients see a host's model, which needs no sign-in."""
        if not self.provider:
            return {}
        from turngate.providers.model import HOST_ID, HOST_URL

        place = {f"model_providers.{HOST_ID}.base_url": HOST_URL}
        return {"model": HOST_ID, "model_provider": HOST_ID, **place}


def _main_program() -> str:
    """The module or the script that Python was started with."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec:
        return str(spec.name)
    try:
        return os.path.abspath(sys.argv[0])
    except FileNotFoundError:  # the current folder is gone
        return sys.argv[0]


class _NoModel:
    """Stands in for the model under a host's backend, and fails every request.

    So a compaction or a review never sends the host's conversation to some other model.
    """

    async def stream(self, request: "ModelRequest") -> "AsyncGenerator[Event, None]":
        from turngate.providers.model import ProviderError

        raise ProviderError("badRequest", "This server's own agent does not offer that.")
        yield
