"""How a client reaches its provider: proxies, certificates, and connections that fail."""

import os
import ssl
import urllib.parse
import urllib.request
from collections.abc import Mapping
from typing import Any

from .._failure import Failure, describe
from .exchange import Refusal

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")


def http_options(env: Mapping[str, str], base_url: str) -> dict[str, Any]:
    """Return the arguments that make an HTTP client heed *env*, as it does `os.environ`."""
    options: dict[str, Any] = {}
    if any(_overlaid(env, name, name.upper()) for name in _PROXY_VARIABLES):
        options = {"trust_env": False, "proxy": _proxy(env, base_url)}
    if options or _overlaid(env, *_CERTIFICATE_VARIABLES):
        options["verify"] = _authorities(env)
    return options


def connection_error(base_url: str, error: BaseException) -> Refusal | Failure:
    """Return what to raise for a client's *error*, whose own text may be "Connection error"."""
    host = urllib.parse.urlsplit(base_url).hostname
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Failure(
                f"the certificate of {host} is not trusted: {cause.verify_message}. "
                "To trust another authority, set SSL_CERT_FILE"
            )
        chain.append(cause)
    return Refusal(f"{host}: connection error: {describe(error.__cause__ or error)}")


def _overlaid(env: Mapping[str, str], *names: str) -> list[str]:
    return [name for name in names if env.get(name) != os.environ.get(name)]


def _first_set(env: Mapping[str, str], *names: str) -> str:
    """Name the variable that counts among alternatives. What `env=` says comes first."""
    return next((name for name in _overlaid(env, *names) or names if env.get(name)), "")


def _proxy(env: Mapping[str, str], base_url: str) -> str | None:
    url = urllib.parse.urlsplit(base_url)
    exempt = env.get(_first_set(env, "no_proxy", "NO_PROXY"), "").replace("*.", ".")
    address = url.netloc.rpartition("@")[2]
    if urllib.request.proxy_bypass_environment(address, {"no": exempt}):  # type: ignore[attr-defined]
        return None
    for name in (f"{url.scheme}_proxy", "all_proxy"):
        if proxy := env.get(_first_set(env, name, name.upper())):
            return proxy if "://" in proxy else f"http://{proxy}"
    return None


def _authorities(env: Mapping[str, str]) -> ssl.SSLContext | bool:
    if not (name := _first_set(env, *_CERTIFICATE_VARIABLES)):
        return True
    try:
        if name == "SSL_CERT_DIR":
            return ssl.create_default_context(capath=env[name])
        return ssl.create_default_context(cafile=env[name])
    except OSError as error:
        raise Failure(f"cannot load {name} {env[name]!r}: {error.strerror}") from error
