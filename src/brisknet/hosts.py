"""Names and addresses of machines, judged by their spelling and with no look-up."""

import ipaddress
import re
import socket
from contextlib import suppress

_LOOPBACK_NAME = re.compile(
    r"((.+\.)?localhost[46]?(\.localdomain[46]?)?|ip6-(localhost|loopback))\.?", re.IGNORECASE
)


def is_loopback(host: str) -> bool:
    """Tell whether a name or an address is that of this machine's loopback interface."""
    address = _address(host)
    return address.is_loopback if address else bool(_LOOPBACK_NAME.fullmatch(host))


def is_wildcard(host: str) -> bool:
    """Tell whether an address stands for all of this machine's, as 0.0.0.0 and :: do."""
    address = _address(host)
    return bool(address and address.is_unspecified)


def with_port(host: str, port: int) -> str:
    """Join a host and a port as a link has them, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host.partition("%")[0])
        return address.ipv4_mapped or address
    with suppress(OSError, ValueError):
        return ipaddress.IPv4Address(socket.inet_aton(host.removesuffix(".")))  # 127.1 is one too
    return None
