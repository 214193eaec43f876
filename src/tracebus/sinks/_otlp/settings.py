"""The standard OpenTelemetry variables. An empty one counts as unset."""

import os
import ssl
from urllib.parse import SplitResult

from tracebus.sinks._addresses import split_url, tls_context
from tracebus.sinks._http import parse_pairs

_SCHEMES = ("http", "https")
_TRACES_PATH = "/v1/traces"
_DEFAULT_ENDPOINT = "http://localhost:4318"
_DEFAULT_TIMEOUT_MS = 10_000
# The specification counts milliseconds, but Python's SDK counts seconds, and its users set those.
_SHORTEST_TIMEOUT_MS = 100
# Receivers refuse a whole request above some size, 20 MiB for the OpenTelemetry Collector.
_DEFAULT_VALUE_LIMIT = 2**20

_SWITCH = dict.fromkeys(("true", "1", "yes", "on"), True)
_SWITCH |= dict.fromkeys(("false", "0", "no", "off"), False)


def _first_set(*names: str) -> tuple[str, str]:
    for name in names:
        if value := os.environ.get(name, "").strip():
            return name, value
    return names[-1], ""


def _exporter(option: str) -> tuple[str, str]:
    return _first_set(f"OTEL_EXPORTER_OTLP_TRACES_{option}", f"OTEL_EXPORTER_OTLP_{option}")


def turned_off() -> bool:
    """Whether the variables say that this process exports no traces."""
    exporters = _first_set("OTEL_TRACES_EXPORTER")[1].lower()
    return _first_set("OTEL_SDK_DISABLED")[1].lower() == "true" or exporters == "none"


def url(given: str | None) -> SplitResult:
    if given is not None:
        parts = split_url(given, "The OTLP endpoint", _SCHEMES)
        return parts if parts.path.strip("/") else parts._replace(path=_TRACES_PATH)
    name, protocol = _exporter("PROTOCOL")
    if protocol.lower() not in ("", "http/protobuf"):
        raise ValueError(
            f"{name} is {protocol!r}, but tracebus sends only http/protobuf. Set it to that, or "
            "give tracebus the URL of the receiver's HTTP port, which is usually 4318."
        )
    name, value = _exporter("ENDPOINT")
    parts = split_url(value or _DEFAULT_ENDPOINT, name, _SCHEMES)
    if "_TRACES_" in name:
        return parts
    return parts._replace(path=parts.path.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH)


def headers() -> dict[str, str]:
    name, value = _exporter("HEADERS")
    return parse_pairs(value, name)


def timeout() -> float:
    name, value = _exporter("TIMEOUT")
    if value and not value.replace(".", "", 1).isdecimal():
        raise ValueError(f"{name} must be a number of milliseconds, not {value!r}.")
    number = float(value or _DEFAULT_TIMEOUT_MS) or float("inf")  # Zero means no limit.
    return number if number < _SHORTEST_TIMEOUT_MS else number / 1000


def gzip() -> bool:
    name, value = _exporter("COMPRESSION")
    if value.lower() not in ("", "gzip", "none"):
        raise ValueError(f"{name} must be gzip or none, not {value!r}.")
    return value.lower() != "none"


def tls() -> ssl.SSLContext | None:
    found = [_exporter(option) for option in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")]
    names = [name for name, path in found if path]
    try:
        return tls_context(*(path for _, path in found)) if names else None
    except ValueError as error:
        raise ValueError(f"{', '.join(names)}: {error}") from None


def resource(service_name: str | None) -> dict[str, str]:
    name, value = _first_set("OTEL_RESOURCE_ATTRIBUTES")
    attributes = {"service.name": "tracebus", **parse_pairs(value, name)}
    if service := service_name or _first_set("OTEL_SERVICE_NAME")[1]:
        attributes["service.name"] = str(service)
    return attributes


def value_limit() -> int:
    name, value = _first_set(
        "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
    )
    if value and not value.isdecimal():
        raise ValueError(f"{name} must be a number of characters, not {value!r}.")
    return int(value or _DEFAULT_VALUE_LIMIT)


def content() -> bool:
    name, value = _first_set("TRACEBUS_OTLP_CONTENT")
    if value and value.lower() not in _SWITCH:
        raise ValueError(f"{name} must be true or false, not {value!r}.")
    return _SWITCH.get(value.lower(), True)
