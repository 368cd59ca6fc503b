"""What stands in for the host's network where a team's user is concerned."""

from collections.abc import Awaitable, Callable, Mapping

from turngate.network.proxy_client import HostRefusedError, Scheme
from turngate.network.rules import Destination, NetworkRules, address_of
from turngate.network.thread_network import ThreadNetwork
from turngate.runtime import Supervisor


class UserNetwork:
    """One user's private loopback, whose proxy lets through what the admin's list allows."""

    has_ended = False

    def __init__(
        self,
        tasks: Supervisor,
        environ: Mapping[str, str],
        admins_rules: Callable[[], Awaitable[NetworkRules]],
    ) -> None:
        self.environ = environ
        """The server's variables, which may name a proxy of its own."""
        self._admins_rules = admins_rules
        network = ThreadNetwork(tasks)
        self.variables = network.proxy_variables(self)
        self.open = network.open
        self.close = network.close

    async def admit(self, destination: Destination, scheme: Scheme) -> NetworkRules:
        """The admin's rules, if they allow a destination."""
        rules = await self._admins_rules()
        is_unlisted = address_of(destination.host) and not rules.may_dial(destination)
        if is_unlisted or rules.judge(destination) != "allow":
            raise HostRefusedError("it is not on the list of hosts of this server's admin")
        return rules

    def note_failure(self, destination: Destination, why: str) -> None:
        """The command reads the reason in the proxy's answer."""
