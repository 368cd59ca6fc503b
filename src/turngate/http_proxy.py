"""Finds the proxy that the environment names for an address. Import it off the loop: it is slow."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]


def proxy_for(address: str, environ: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return environ.get(name, environ.get(name.upper(), ""))

    url = urlsplit(address)
    proxy = setting(f"{url.scheme}_proxy") or setting("all_proxy")
    if not proxy or _is_loopback(url.hostname or ""):
        return None
    if proxy_bypass_environment(url.netloc.rpartition("@")[2], {"no": setting("no_proxy")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
