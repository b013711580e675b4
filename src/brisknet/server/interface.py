"""The address on which a server listens, and the name by which others reach it."""

import ipaddress
import socket
from dataclasses import dataclass
from typing import Self

import psutil

from brisknet.hosts import is_loopback, is_wildcard


@dataclass(frozen=True)
class Interface:
    family: socket.AddressFamily
    address: str
    name: str
    """The host in the links that the server prints."""

    @classmethod
    def named(cls, host: str) -> Self:
        """Resolve `--host`. A name that has addresses of both families stands for IPv4's."""
        host = host.strip("[]")
        found = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda each: each[0])
        if is_wildcard(address := str(place[0])):
            return cls(family, address, socket.gethostname())
        # A client knows loopback by its spelling, and keeps it from proxies.
        return cls(family, address, address if is_loopback(address) else host)

    @property
    def is_dual_stack(self) -> bool:
        return self.address == "::"

    def listener(self, port: int) -> socket.socket:
        return socket.create_server(
            (self.address, port),
            family=self.family,
            backlog=1024,
            dualstack_ipv6=self.is_dual_stack,
        )

    def addresses(self) -> list[str]:
        """List the addresses at which other machines can reach the listener."""
        if not is_wildcard(self.address):
            return [self.address]
        found = (
            ipaddress.ip_address(each.address)
            for card in psutil.net_if_addrs().values()
            for each in card
            if each.family in (socket.AF_INET, self.family)
        )
        return [str(each) for each in found if not (each.is_loopback or each.is_link_local)]
