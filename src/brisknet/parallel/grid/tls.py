"""TLS for a cluster, from one shared secret, so that joining it takes no files.

Both ends derive the same key from it, and the same certificate, which is the only one they trust.
"""

import hashlib
from datetime import UTC, datetime
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from distributed import Security


def security_from(secret: str) -> Any:
    seed = hashlib.sha256(b"brisknet cluster " + secret.encode()).digest()
    key = Ed25519PrivateKey.from_private_bytes(seed)
    key_text = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    certificate = _certificate(key).public_bytes(Encoding.PEM).decode()
    roles = {
        f"tls_{role}_{part}": text
        for role in ("client", "scheduler", "worker")
        for part, text in (("key", key_text), ("cert", certificate))
    }
    return Security(require_encryption=True, tls_ca_file=certificate, **roles)  # type: ignore[no-untyped-call]


def _certificate(key: Ed25519PrivateKey) -> x509.Certificate:
    """Ed25519 signs without chance, so it is the same each time."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "brisknet")])
    start, end = (datetime(year, 1, 1, tzinfo=UTC) for year in (2000, 2999))
    return x509.CertificateBuilder(name, name, key.public_key(), 1, start, end).sign(key, None)
