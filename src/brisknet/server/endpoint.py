"""How others reach a server: its address, and the certificate that it makes for HTTPS."""

import ipaddress
import socket
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

import psutil
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from brisknet.errors import BrisknetError
from brisknet.hosts import is_loopback, is_wildcard
from brisknet.server.folder import CERTIFICATE, CERTIFICATE_KEY, Folder
from brisknet.terminal import tell

_LIFETIME = timedelta(days=820)
"""Apple's systems refuse a certificate that lasts over 825 days."""
_RENEWED_BEFORE = timedelta(days=30)
_CLOCKS_DIFFER_BY = timedelta(days=1)
_THROUGH_A_TUNNEL = "localhost", "127.0.0.1", "::1"


@dataclass(frozen=True)
class Interface:
    """The address on which a server listens, and the name by which others reach it."""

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


class Certificate(NamedTuple):
    """The files of a certificate for HTTPS."""

    file: Path
    key_file: Path | None = None
    """Without one, the key is in `file`."""
    fingerprint: bytes | None = None
    """The certificate's SHA-256 hash, if it is self-signed."""


def own_certificate(folder: Folder, hosts: list[str]) -> Certificate:
    """Give the folder's certificate, or a new one for `hosts` if it has none that will last.

    A change of address does not renew it, since every link has its fingerprint.
    """
    kept = _kept(folder)
    if kept and kept.not_valid_after_utc < datetime.now(UTC) + _RENEWED_BEFORE:
        tell("Its certificate was due to expire and is renewed, so give its users the new link.")
        kept = None
    fingerprint = (kept or _made(folder, hosts)).fingerprint(SHA256())
    return Certificate(folder.root / CERTIFICATE, folder.root / CERTIFICATE_KEY, fingerprint)


def _kept(folder: Folder) -> x509.Certificate | None:
    """Read the folder's certificate, if it has one and its key."""
    if not (folder.recalled(CERTIFICATE_KEY) and (text := folder.recalled(CERTIFICATE))):
        return None
    try:
        return x509.load_pem_x509_certificate(text.encode())
    except ValueError:
        path = folder.root / CERTIFICATE
        raise BrisknetError(f"{path} is damaged. Delete it to get a new one.") from None


def _made(folder: Folder, hosts: list[str]) -> x509.Certificate:
    """Make a key and a self-signed certificate, and store both in the folder."""
    key = ec.generate_private_key(ec.SECP256R1())  # browsers do not take Ed25519
    certificate = _signed(key, hosts)
    key_text = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder.root / CERTIFICATE).unlink(missing_ok=True)  # so that it never meets another's key
    folder.remembered(CERTIFICATE_KEY, key_text.decode().strip())
    folder.remembered(CERTIFICATE, certificate.public_bytes(Encoding.PEM).decode().strip())
    return certificate


def _signed(key: ec.EllipticCurvePrivateKey, hosts: list[str]) -> x509.Certificate:
    """Sign a certificate that is no authority, so that trusting it trusts this server alone."""
    serial, public = x509.random_serial_number(), key.public_key()
    title = f"brisknet server {serial % 16**8:08x}"  # stores of trusted ones go by the name
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, title)])
    names = [_alternative_name(each) for each in dict.fromkeys((*hosts, *_THROUGH_A_TUNNEL))]
    start = datetime.now(UTC) - _CLOCKS_DIFFER_BY
    return (
        x509.CertificateBuilder(name, name, public, serial, start, start + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(key, SHA256())
    )


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
