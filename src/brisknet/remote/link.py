"""The link that a server prints: its address, its token, and the fingerprint of its certificate."""

import os
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from brisknet.errors import BrisknetError
from brisknet.hosts import is_loopback, is_wildcard


@dataclass(frozen=True)
class Link:
    url: str
    token: str = field(repr=False)
    fingerprint: bytes | None
    """The SHA-256 hash of the only certificate to accept. Without it, an authority must vouch."""
    is_local: bool

    @classmethod
    def parse(cls, link: str, token: str | None = None) -> Self:
        """Read a link, which may lack its scheme and its token.

        A token that is given apart may be all that follows `token=` in the link.
        """
        parts = _split(link.strip())
        fields = parse_qs(f"{parts.fragment}&{parts.query}", keep_blank_values=True)
        given = token or fields.get("token", [""])[0] or os.environ.get("BRISKNET_TOKEN", "")
        token, *after_token = given.strip().split("&fingerprint=")
        if not (token.isascii() and token.isprintable()):
            raise BrisknetError("that is not a token. Copy the link that the server prints.")
        stated = fields.get("fingerprint") or after_token
        fingerprint = _fingerprint(stated[0]) if stated else None
        host = unquote(parts.hostname or "")
        is_local = is_loopback(host) or is_wildcard(host)
        scheme = parts.scheme or ("http" if is_local and not fingerprint else "https")
        if fingerprint and scheme == "http":
            raise BrisknetError("a server that has a fingerprint speaks HTTPS: use https://")
        url = f"{scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        return cls(url, token, fingerprint, is_local)


def _split(link: str) -> SplitResult:
    try:
        parts = urlsplit(link if "://" in link else f"//{link}")
        if parts.scheme in ("", "http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise BrisknetError("a server's address is the link that it prints: https://HOST:PORT/…")


def _fingerprint(text: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}", digits := text.replace(":", "")):
        raise BrisknetError("the fingerprint is not whole. Copy the link that the server prints.")
    return bytes.fromhex(digits)
