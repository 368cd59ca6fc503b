"""The sandbox's rules for addresses, for connections that the server makes for a team's user."""

import asyncio
import socket

from aiohappyeyeballs import AddrInfoType

from turngate.network.dialling import is_own_address, marked_socket, may_dial
from turngate.network.rules import (
    AddressRefusedError,
    Destination,
    NetworkRules,
    address_of,
    destination_of,
)

_NOT_LISTED = "it leads to a local, private or denied address, which only an admin can allow"


def check_url(rules: NetworkRules, url: str, *, has_proxy: bool) -> Destination:
    """Where a URL leads, unless its host alone rules that out. It sends nothing.

    A proxy looks names up itself, so with one this is all that can be checked.
    """
    try:
        destination = destination_of(url)
    except ValueError:
        raise AddressRefusedError("it is no http:// or https:// address of a host") from None
    host = destination.host
    if rules.judge(destination) != "allow":
        raise AddressRefusedError(f"{destination} is not on the list, and only an admin can add it")
    if address_of(host):
        is_local = not rules.may_dial(destination) or (has_proxy and is_own_address(host))
    else:
        is_local = has_proxy and (f".{host}".endswith(".localhost") or "." not in host)
    if is_local and not rules.lists(destination):
        raise AddressRefusedError(_NOT_LISTED)
    return destination


def checked_socket(rules: NetworkRules, found: AddrInfoType) -> socket.socket:
    """A socket for the very address that is about to be connected to, if the rules allow it."""
    if not may_dial(found, rules):
        raise AddressRefusedError(_NOT_LISTED)
    return marked_socket(found)


async def checked_addresses(rules: NetworkRules, destination: Destination) -> list[str]:
    """The addresses of a host that may be used. Connect to one of them, never to the name."""
    found = await asyncio.get_running_loop().getaddrinfo(*destination, type=socket.SOCK_STREAM)
    if usable := [str(each[4][0]) for each in found if may_dial(each, rules)]:
        return usable
    raise AddressRefusedError(_NOT_LISTED)
