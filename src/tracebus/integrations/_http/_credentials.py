"""Keeping a request's credentials off the disk, whatever the run's masking is."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import parse_qsl, quote, unquote

from tracebus.events import MASK
from tracebus.values import Masking, capture

Headers = list[tuple[str, str]]

# A shorter value could be an ordinary word, so it is not looked for in bodies.
_SHORTEST_SOUGHT = 12
# In a query these names hold a credential if the value is long, and otherwise ordinary data.
_AMBIGUOUS_NAMES = frozenset(("key", "appid", "auth", "sig"))
_SHORTEST_AMBIGUOUS = 16
_SIGNING_NAME = re.compile(r"(^|[-_])(signature|credential|authorization|security-token)$")
# Headers that only browsers, proxies and the connection itself act on.
_UNREAD_HEADER = re.compile(
    r"connection|keep-alive|server|via|vary|alt-svc|nel|report-to|reporting-endpoints|trailer"
    r"|strict-transport-security|content-security-policy.*|(referrer|permissions)-policy"
    r"|x-(content-type-options|frame-options|xss-protection|envoy-.*)|server-timing"
    r"|(cf|access-control|cross-origin)-.*"
)
_QUERY_PARAMETER = re.compile(r"(?<=[?&#])([^=&#]+)=([^&#>\s]*)")


@lru_cache(maxsize=1024)
def _names_credential(name: str) -> bool:
    name = name.lower()
    sample = {name: "Zx81kQ0pLm27vB4nTy65"}
    return bool(_SIGNING_NAME.search(name)) or capture(sample, Masking(), scan_text=False).masked


def _is_credential(name: str, value: str) -> bool:
    if name.lower() in _AMBIGUOUS_NAMES:
        return len(value) >= _SHORTEST_AMBIGUOUS
    return _names_credential(name)


class Credentials:
    """Those of one request. A server may echo them, and an error may quote them."""

    def __init__(self, headers: dict[str, str], query: str, password: str | None) -> None:
        """The names of *headers* are in lower case."""
        found = [password, unquote(password)] if password else []
        for name, value in headers.items():
            if name == "cookie":
                found += (cookie.partition("=")[2] for cookie in value.split(";"))
            elif _names_credential(name):
                found.append(value.rpartition(" ")[2])  # Without "Bearer" and the like.
        self.query: list[tuple[str, str]] = []
        for name, value in parse_qsl(query, keep_blank_values=True) if query else ():
            if _is_credential(name, value):
                found += (value, quote(value, safe=""))
                value = MASK
            self.query.append((name, value))
        self._sought = [value for value in found if len(value) >= _SHORTEST_SOUGHT]

    def out_of(self, data: bytes) -> bytes:
        for value in self._sought:
            data = data.replace(value.encode(errors="replace"), MASK.encode())
        return data

    def out_of_text(self, text: str) -> str:
        for value in self._sought:
            text = text.replace(value, MASK)
        return text

    def kept_headers(self, headers: Iterable[tuple[str, str]]) -> Headers:
        """Those of a reply's *headers* that a client may read."""
        return [
            (name, self._header_value(name.lower(), value))
            for name, value in headers
            if _is_read(name)
        ]

    def _header_value(self, name: str, value: str) -> str:
        if name == "set-cookie":
            return f"{value.partition('=')[0]}={MASK}"
        if _names_credential(name):
            return MASK
        if "=" in value:  # A redirect or a link may lead to a signed URL.
            value = _QUERY_PARAMETER.sub(_masked_parameter, value)
        return self.out_of_text(value)


@lru_cache(maxsize=1024)
def _is_read(header: str) -> bool:
    return not _UNREAD_HEADER.fullmatch(header.lower())


def _masked_parameter(match: re.Match[str]) -> str:
    name, value = match.groups()
    return f"{name}={MASK}" if _is_credential(unquote(name), unquote(value)) else match[0]
