"""Keeping web pages out. Any page can reach a port, directly or by pointing its own name at it."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def name_in(authority: str) -> str:
    """The host in `HOST`, `HOST:PORT` or a URL, as a browser would send it. Empty if none."""
    try:
        name = urlsplit(authority if "://" in authority else f"//{authority}").hostname or ""
        return name.rstrip(".").encode("idna").decode()
    except ValueError:
        return ""


@lru_cache(maxsize=64)
def why_foreign(host: str, origin: str | None, guarded: bool, allowed: frozenset[str]) -> str:
    """`guarded` says that tokens are required. A page has none, so any name is then harmless."""
    name = name_in(host)
    if not is_loopback(name):
        if not guarded:
            return "the Host header does not name this machine's loopback interface"
        # Probes and balancers call by address, and a page cannot make an address its own.
        if allowed and name not in allowed and not _address(name):
            return "the Host header names none of this server's --allowed-host"
    # A balancer may have ended TLS, and may have put another name in Host.
    own = (f"http://{host}", f"https://{host}", *(f"https://{each}" for each in allowed))
    if origin is not None and origin not in own:
        return "requests from other origins are refused"
    return ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
