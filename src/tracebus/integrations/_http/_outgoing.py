"""A request that is about to be sent, as a call of kind ``model`` or ``http``."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from tracebus.integrations._hooks import logger, on_model_request
from tracebus.integrations._http import _codings
from tracebus.integrations._http._credentials import Credentials
from tracebus.integrations._http._request_bodies import as_data, grouped
from tracebus.models import WireFormat, describe_request, recognise
from tracebus.recorder import Call, OpenStep, StepOptions, ask_to_run, find_scope
from tracebus.store import MAX_BODY_BYTES

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
# Where tracing and telemetry libraries report to. That is no part of what an agent does.
_EXPORTER_URL = re.compile(
    r"/v1/traces/ingest$|/api/public/(ingestion|otel/.*)$|/runs/(multipart|batch)$"
    r"|/api/\d+/envelope/$|/v0\.\d/traces$"
    r"|//([^/]+\.)?(smith\.langchain\.com|i\.posthog\.com|telemetry\.crewai\.com|scarf\.sh)[:/]"
)
_EXPORTER_AGENT = re.compile(r"OTel-OTLP-Exporter|logfire/")


class Outgoing(Struct):
    call: Call
    method: str
    url: str  # Without its query and its user.
    credentials: Credentials
    wire_format: WireFormat | None = None
    upload_not_kept: bool = False
    from_exporter: bool = False

    @property
    def likeness(self) -> object:
        """Equal for the attempts of one call."""
        return self.url, self.call.name, self.call.request


def outgoing(
    method: str,
    url: str,
    headers: Iterable[tuple[Any, Any]],
    body: bytes | None,
    options: StepOptions,
) -> Outgoing | None:
    """None if the request is to be sent untouched. A *body* of None could not be looked at."""
    scope = find_scope()
    if scope is None or _is_flows_model_call(scope):
        return None
    try:
        named = dict(map(_header, headers))
        request = _described(method.upper(), urlsplit(url), named, body, options)
    except Exception:  # The library will have its own word for so bad a request.
        logger.exception("tracebus could not record an HTTP request.")
        ask_to_run("An HTTP request that could not be read")
        return None
    if "websocket" in named.get("upgrade", "").lower():
        ask_to_run(f"The WebSocket to {request.url}")
        return None
    for listener in on_model_request if request.wire_format else ():
        try:
            listener(request.wire_format, request.call.request)
        except Exception:
            logger.exception("tracebus could not look for the tools that a model was offered.")
    return request


def _is_flows_model_call(scope: object) -> bool:
    """Such a step holds its request and its reply already."""
    is_flows = isinstance(scope, OpenStep) and scope.source == "flow" and scope.record
    return bool(is_flows and is_flows.kind == "model")


def _header(pair: tuple[Any, Any]) -> tuple[str, str]:
    name, value = pair
    if type(name) is type(value) is bytes:  # As from httpx, which nearly every model client uses.
        return name.decode("latin-1").lower(), value.decode("latin-1")
    return _text(name).lower(), _text(value)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _described(
    method: str,
    target: SplitResult,
    headers: dict[str, str],
    body: bytes | None,
    options: StepOptions,
) -> Outgoing:
    credentials = Credentials(headers, target.query, target.password)
    host = target.netloc.rpartition("@")[2].removesuffix(_DEFAULT_PORTS.get(target.scheme, ""))
    url = credentials.out_of_text(f"{target.scheme}://{host}{target.path or '/'}")
    request = Outgoing(Call("http", f"{method} {target.hostname}", None), method, url, credentials)
    if _EXPORTER_URL.search(url) or _EXPORTER_AGENT.search(headers.get("user-agent", "")):
        request.from_exporter = True
        return request

    if body and (coding := headers.get("content-encoding")):
        body = _codings.decoded(body, coding) or body
    data = None
    if body is None or len(body) > MAX_BODY_BYTES:
        request.upload_not_kept = True
        data = {"not_kept": f"an upload of {headers.get('content-length', 'uncounted')} bytes"}
    elif body:
        data = as_data(credentials.out_of(body), headers.get("content-type", ""))

    if method == "POST" and (wire_format := recognise(target.path, data)):
        request.wire_format = wire_format
        model_input = _model_input(wire_format, url, data)
        request.call = Call("model", wire_format.name, model_input, options=options)
    else:
        parts = {"query": grouped(credentials.query) or None, "body": data}
        given = {name: part for name, part in parts.items() if part is not None}
        request.call.request = {"method": method, "url": url, **given}
        request.call.options = replace(options, phase="act")
    return request


def _model_input(wire_format: WireFormat, url: str, data: Any) -> dict[str, Any]:
    """The body, and what some services take in the path although it changes the answer."""
    given = data if isinstance(data, dict) else {"body": data}
    given.pop("anthropic_version", None)  # Only Bedrock and Vertex take it, and not from the user.
    if "model" not in given and (
        model := describe_request(wire_format, url, given).get("requested_model")
    ):
        given = {"model": model, **given}
    if "stream" in re.split("[/:]", url)[-1].lower():
        given["stream"] = True
    return given
