"""Which NATS servers and stream to use, and how to log in to them."""

import inspect
import os
import re
from collections import UserString
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote

from nats.aio.client import Client

from tracebus.sinks._addresses import server_of, split_url, tls_context, without_secrets
from tracebus.sinks._forwarder import require_extra

_STREAM_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_QUERY_OPTIONS = ("stream", "replicas", "creds", "ca", "cert", "key")
_MOST_REPLICAS = 5
_RESERVED_OPTIONS = {"self", "servers", "error_cb", "disconnected_cb"}
_JWT = re.compile(rb"BEGIN NATS USER JWT.*\n.")
_SEED = re.compile(rb"BEGIN USER NKEY SEED.*\nSU[A-Z2-7]{56}\n")


class Address:
    """Raises ValueError, with no credential in its text, for anything malformed.

    *servers* are the URLs of one cluster, and *options* those of nats-py's ``connect``. Both they
    and the named arguments win over what the URLs say.
    """

    def __init__(
        self,
        servers: str | Sequence[str],
        stream: str | None = None,
        replicas: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        urls = _split_servers(servers)
        query = _query_of(urls)
        self.servers = [server_of(url) for url in urls]
        self.stream = str(query.get("stream", "tracebus") if stream is None else stream).strip()
        if not _STREAM_NAME.fullmatch(self.stream):
            raise ValueError("A stream's name takes up to 64 letters, digits, - and _.")
        wanted = query.get("replicas") if replicas is None else str(replicas)
        if wanted is not None and not (wanted.isdecimal() and 1 <= int(wanted) <= _MOST_REPLICAS):
            raise ValueError(f"replicas must be a number from 1 to {_MOST_REPLICAS}.")
        self.replicas = None if wanted is None else int(wanted)
        self.options = _options_in(urls, query) | dict(options or {})
        _check_options(self.options)

    def subject(self, partition: int) -> str:
        return f"{self.stream}.{partition}"

    def quote(self, text: str) -> str:
        secrets = [self.options.get(name) for name in ("password", "token", "nkeys_seed_str")]
        return without_secrets(text, [secret for secret in secrets if isinstance(secret, str)])

    def __str__(self) -> str:
        return f"the NATS stream {self.stream} at {','.join(self.servers)}"


def _split_servers(servers: str | Sequence[str]) -> list[SplitResult]:
    listed = ",".join(servers) if isinstance(servers, list | tuple) else str(servers)
    texts = re.split(r",[\s,]*", listed.strip(", "))
    urls = [split_url(text, "A NATS server's URL", ("nats", "tls")) for text in texts]
    if any(url.path.strip("/") or url.fragment for url in urls):
        raise ValueError(
            "A NATS server's URL has no path. Name a stream with ?stream=NAME, and percent-encode "
            "any / or # in a password."
        )
    return urls


def _query_of(urls: list[SplitResult]) -> dict[str, str]:
    query: dict[str, str] = {}
    for pair in filter(None, (pair for url in urls for pair in url.query.split("&"))):
        name, _, value = pair.partition("=")
        name, value = name.lower(), unquote(value)
        if name not in _QUERY_OPTIONS or not value:
            raise ValueError(
                f"After the ?, a NATS URL takes only {'=, '.join(_QUERY_OPTIONS)}=, each with a "
                "value. A user and password, or a token, go before the host: nats://TOKEN@host."
            )
        if query.setdefault(name, value) != value:
            raise ValueError(f"The NATS URLs are one cluster, but differ in {name}=. Give it once.")
    return query


def _options_in(urls: list[SplitResult], query: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    logins = {(url.username or "", url.password) for url in urls if url.username or url.password}
    if len(logins) > 1:
        raise ValueError("The NATS URLs are one cluster, but differ in their login. Give it once.")
    for user, password in logins:
        if password is None:
            options["token"] = unquote(user)
        else:
            options["user"], options["password"] = unquote(user), unquote(password)
    if "creds" in query:
        options["user_credentials"] = os.path.abspath(os.path.expanduser(query["creds"]))
    if query.keys() & {"ca", "cert", "key"}:
        options["tls"] = tls_context(query.get("ca"), query.get("cert"), query.get("key"))
    return options


def _check_options(options: dict[str, Any]) -> None:
    known = inspect.signature(Client.connect).parameters.keys() - _RESERVED_OPTIONS
    if unknown := sorted(options.keys() - known):
        raise ValueError(
            f"{unknown[0]} is no option of NATSSink. It passes on those of nats.connect, such as "
            "user, password, token, user_credentials and tls."
        )
    if options.keys() & {"user_credentials", "nkeys_seed", "nkeys_seed_str"}:
        require_extra("nats", "nkeys")
    creds = options.get("user_credentials")
    for path in creds if isinstance(creds, tuple) else (creds, options.get("nkeys_seed")):
        # It may be the secret itself, which the client's error would quote.
        if isinstance(path, str | Path) and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise ValueError("The NATS credentials file does not exist, or cannot be read.")
    if isinstance(creds, str | Path | UserString):
        text = creds.data.encode() if isinstance(creds, UserString) else Path(creds).read_bytes()
        # Given no JWT, the client loops for ever, and so would block every forwarder.
        if not (_JWT.search(text) and _SEED.search(text)):
            raise ValueError(
                "The NATS credentials must hold both a user's JWT and its seed. Give a .creds "
                "file as `nsc generate creds` writes it, with no carriage returns."
            )
