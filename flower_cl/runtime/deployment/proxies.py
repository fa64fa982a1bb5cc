"""Finds the proxy, if any, that the environment puts between a site and its hub.

httpx would parse every proxy variable, and fail on one that has nothing to do with the hub.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies

import httpx

from flower_cl.errors import SetupError
from flower_cl.scenario.consortium import Address


@dataclass(frozen=True)
class Proxy:
    """A proxy and its variable. Messages name only the variable, since a URL may hold a secret."""

    variable: str
    server: httpx.Proxy


def proxy_for(hub: Address) -> Proxy | None:
    """Return the proxy in ``https_proxy`` or ``all_proxy``, unless ``no_proxy`` lists the hub."""
    settings = getproxies()
    exempt = settings.get("no", "").replace(",", " ").split()
    if hub.is_loopback or any(_covers(entry, hub) for entry in exempt):
        return None
    for scheme in ("https", "all"):
        value = settings.get(scheme, "")
        if value.strip():
            return _parse(_variable(scheme, value), value.strip(), hub)
    return None


def _covers(entry: str, hub: Address) -> bool:
    """Whether an entry is ``*``, or the hub's range, address, name or domain. A port must match."""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(hub.host) in ip_network(entry.strip("[]"), strict=False)
    try:
        parts = urlsplit(entry if "://" in entry else f"//{entry}")
        domain = (parts.hostname or "").strip("*.").encode("idna").decode()
        return parts.port in {None, hub.port} and f".{hub.host.rstrip('.')}".endswith(f".{domain}")
    except ValueError:
        return False


def _variable(scheme: str, value: str) -> str:
    """Name the variable as the user spelled it. macOS and Windows also have system settings."""
    names = [x for x in os.environ if x.lower() == f"{scheme}_proxy" and os.environ[x] == value]
    return max(names, default="this system's proxy setting")


def _parse(variable: str, value: str, hub: Address) -> Proxy:
    otherwise = f"To reach the hub without a proxy, add {hub.host} to no_proxy."
    try:
        server = httpx.Proxy(value if "://" in value else f"http://{value}")
        # httpx takes any port, and any host once it has quoted it.
        Address.parse(str(Address(unquote(server.url.host), server.url.port or 80)))
    except (ValueError, httpx.InvalidURL, SetupError):
        raise SetupError(
            f"The proxy in {variable} can't be used. Write it as http://HOST:PORT, or with "
            f"https://, socks5:// or socks5h://. {otherwise}"
        ) from None
    if server.url.scheme.startswith("socks") and find_spec("socksio") is None:
        raise SetupError(
            f"The proxy in {variable} is a SOCKS proxy, which needs: pip install 'httpx[socks]'. "
            f"{otherwise}"
        )
    return Proxy(variable, server)
