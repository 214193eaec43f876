"""Checking a destination's URL and TLS files, without ever repeating what may be a credential."""

import os
import re
import ssl
from collections.abc import Iterable, Sequence
from urllib.parse import SplitResult, urlsplit

from tracebus.events import MASK
from tracebus.store import printable

_SPACE_OR_CONTROL = re.compile(r"[\s\x00-\x1f\x7f]")
_HOST = re.compile(r"[\w.:%-]{1,253}")
_ESCAPING = "Percent-encode any of / ? # @ , and space in a password."
# Hiding anything shorter would garble ordinary words.
_SHORTEST_SECRET = 4


def split_url(url: object, what: str, schemes: Sequence[str]) -> SplitResult:
    """Raises ValueError unless *url* has one of *schemes*, a host and a usable port."""
    url = str(url).strip()
    starts = [f"{scheme}://" for scheme in schemes]
    if not url.lower().startswith(tuple(starts)):
        raise ValueError(f"{what} must start with {' or '.join(starts)}.")
    if _SPACE_OR_CONTROL.search(url):
        raise ValueError(f"{what} holds a space or a control character. Write a space as %20.")
    try:
        parts = urlsplit(url)
        usable = parts.port != 0 and _HOST.fullmatch(parts.hostname or "")
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(
            f"{what} needs a host, and its port must be a number from 1 to 65535, as in "
            f"{starts[0]}host:1234. {_ESCAPING}"
        )
    return parts


def server_of(url: SplitResult) -> str:
    """The part of *url* that is safe to show. A webhook's path is often its only credential."""
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Text from a peer, which may quote the request, as one line that is safe to log."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    return printable(text.strip().rstrip("."), limit=300)


def tls_context(authority: str | None, certificate: str | None, key: str | None) -> ssl.SSLContext:
    """From the paths of PEM files. With no *authority*, the system's certificates are trusted."""
    if key and not certificate:
        raise ValueError("A TLS client key was given without its certificate. Give both.")
    paths = [path and os.path.expanduser(path) for path in (authority, certificate, key)]
    role = "certificate authority"
    try:
        context = ssl.create_default_context(cafile=paths[0] or None)
        role = "client certificate or its key"
        if paths[1]:
            # With no password given, OpenSSL would prompt for one.
            context.load_cert_chain(paths[1], paths[2] or None, password="")
    except OSError as error:
        raise ValueError(
            f"The TLS {role} cannot be loaded ({error.strerror}). Give the path of a PEM file "
            "that has no passphrase."
        ) from None
    return context
