"""Which hosts and unix sockets a sandboxed command may reach. Nothing here does any I/O."""

import ipaddress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from turngate.regex import lazy_regex

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

DEFAULT_PORTS = {"http": 80, "https": 443}
_AUTHORITY = lazy_regex(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::([0-9]{1,5}))?")
_NAME = lazy_regex(r"(?:[a-z0-9_*-]{1,63}\.)*[a-z0-9_*-]{1,63}")
_ENDS_IN_A_NUMBER = lazy_regex(r"(?:.*\.)?(?:[0-9]+|0x[0-9a-f]*)")
_LONGEST_NAME = 253
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_IPV6 = ipaddress.IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.IPv4Network("192.0.0.0/24")
"""Older Pythons call most of it global."""


class AddressRefusedError(OSError):
    """The server will not connect to an address that one of a team's users chose."""


class Destination(NamedTuple):
    """A host, in the one spelling that rules are compared with, and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class NetworkRules:
    """A thread's rules. Hosts are given as patterns, which `parse_pattern` must accept."""

    allowed: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    asked: tuple[str, ...] = ()
    """Hosts that need approval even if they are allowed."""
    unix_sockets: tuple[str, ...] = ()
    """The absolute paths of the host's sockets that open for a command with `networkAccess`."""

    @property
    def filters(self) -> bool:
        """Whether commands must go through the proxy even with `networkAccess`."""
        return bool(self.allowed or self.denied or self.asked)

    def judge(self, destination: Destination) -> Literal["allow", "deny", "ask"]:
        """The strictest rule that matches. A host that none matches is asked about."""
        if _any_matches(self.denied, destination):
            return "deny"
        if _any_matches(self.asked, destination):
            return "ask"
        return "allow" if _any_matches(self.allowed, destination) else "ask"

    def lists(self, address: Destination) -> bool:
        """Whether this very address is allowed, and not just by a wildcard."""
        exact = tuple(pattern for pattern in self.allowed if "*" not in pattern)
        return _any_matches(exact, address)

    def may_dial(self, address: Destination) -> bool:
        """Whether an address may be used, once the name that led to it has been allowed."""
        literal = address_of(address.host)
        if literal is None or self.judge(address) == "deny":
            return False
        return is_public(literal) or self.lists(address)


@lru_cache(maxsize=4096)
def parse_pattern(pattern: str) -> tuple[str, int | None]:
    """A pattern's host and port. The ValueError for a bad one says what is expected.

    `*.example.com` matches the subdomains, `**.example.com` the domain too, and `*` every host.
    """
    text = pattern.strip().lower()
    if address := address_of(text):
        return str(address), None
    if parts := _AUTHORITY.fullmatch(text):
        port = int(parts[3]) if parts[3] else None
        host = _canonical(parts[1] or parts[2])
        if host and (port is None or 0 < port < 1 << 16):
            return host, port
    raise ValueError(
        f"{pattern[:300]!r} is not a host such as example.com, *.example.com or 10.0.0.5:8080"
    )


def parse_destination(authority: str, default_port: int | None = None) -> Destination:
    """The destination that a request names as `host:port`. ValueError if it names none."""
    host, port = parse_pattern(authority)
    port = port or default_port
    if "*" in host or port is None:
        raise ValueError(f"{authority[:300]!r} is not a host and a port")
    return Destination(host, port)


def destination_of(url: str) -> Destination:
    """Where a URL leads. ValueError unless it is an http:// or https:// address of a host."""
    parts = urlsplit(url)
    if parts.scheme not in DEFAULT_PORTS:
        raise ValueError("it is no http:// or https:// address")
    return parse_destination(parts.netloc.rpartition("@")[2], DEFAULT_PORTS[parts.scheme])


def address_of(host: str) -> Address | None:
    """The address that a host spells, or None for a name. IPv4 within IPv6 counts as IPv4."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address):
        return None if address.scope_id else address.ipv4_mapped or address
    return address


def is_public(address: Address) -> bool:
    """Whether an address is on the internet: not loopback, private, link-local or reserved."""
    if isinstance(address, ipaddress.IPv4Address):
        return address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)
    if address in _NAT64:
        return is_public(ipaddress.IPv4Address(address.packed[-4:]))
    return address in _GLOBAL_IPV6 and address.is_global and not address.sixtofour


def _canonical(host: str) -> str | None:
    if address := address_of(host):
        return str(address)
    try:
        name = host.removesuffix(".").encode("idna").decode()
    except UnicodeError:
        return None
    # A resolver would take `0x7f.1` or `2130706433` for an address.
    is_disguised = "*" not in name and _ENDS_IN_A_NUMBER.fullmatch(name)
    is_name = len(name) <= _LONGEST_NAME and _NAME.fullmatch(name)
    return name if is_name and not is_disguised else None


def _any_matches(patterns: tuple[str, ...], destination: Destination) -> bool:
    return any(
        port in (None, destination.port)
        and (fnmatchcase(destination.host, host) or f"**.{destination.host}" == host)
        for host, port in map(parse_pattern, patterns)
    )
