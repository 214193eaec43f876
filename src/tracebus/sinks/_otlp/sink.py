"""Sending spans, under OTLP's rules for retries and partial success."""

import contextlib
import gzip
import ssl
from collections.abc import Mapping

import httpx2
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from tracebus.events import RunFinished, RunLabelled, RunStarted, StepFinished
from tracebus.sinks._addresses import without_secrets
from tracebus.sinks._forwarder import RETRY_SECONDS
from tracebus.sinks._http import HTTPForwarder
from tracebus.sinks._origins import EventsByRun
from tracebus.sinks._otlp import settings
from tracebus.sinks._otlp.spans import SpanEncoder
from tracebus.sinks._retry import ForwardingError, PartlyRejected, logger


class OTLPSink(HTTPForwarder):
    """Sends each run as a trace, and each step as a span, to an OTLP/HTTP receiver.

    What is not given comes from the standard ``OTEL_*`` variables. An *endpoint* with no path gets
    ``/v1/traces``, and *service_name* also names the root span. With ``content=False``, spans hold
    no input, output, metadata or error text. A request has *timeout* seconds, and a batch is
    retried for *retry_for* seconds. Raises ValueError for a malformed argument or variable.
    """

    # OTLP forbids retrying any other status, 500 included.
    _retryable_statuses = frozenset({429, 502, 503, 504})
    # No other event goes into a span, so none other is queued.
    _event_types = (RunStarted, StepFinished, RunLabelled, RunFinished)

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        service_name: str | None = None,
        content: bool | None = None,
        timeout: float | None = None,
        retry_for: float = RETRY_SECONDS,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        if not isinstance(content, bool | None):
            raise ValueError(f"content must be True or False, not {content!r}.")
        url, headers = settings.url(endpoint), {**settings.headers(), **(headers or {})}
        timeout = settings.timeout() if timeout is None else timeout
        super().__init__("OTLP receiver", url, headers, timeout, retry_for, tls or settings.tls())
        self._encoder = SpanEncoder(
            settings.resource(service_name),
            content=settings.content() if content is None else content,
            value_limit=settings.value_limit(),
        )
        self._gzip = settings.gzip()
        self._last_warning = ""

    async def _send(self, by_run: EventsByRun) -> None:
        body, span_count = self._encoder.encode(by_run)
        if not span_count:
            return
        headers = {"content-type": "application/x-protobuf"}
        if self._gzip:
            body, headers["content-encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        self._check(await self._post(body, lambda: headers), span_count)

    def _check(self, reply: httpx2.Response, span_count: int) -> None:
        if not reply.is_success:
            refusal = self._refusal(f"{span_count} spans", reply.status_code)
            reason = without_secrets(_status_message(reply), self._secrets)
            raise ForwardingError(f"{refusal} It said: {reason}.") if reason else refusal
        if "text/html" in reply.headers.get("content-type", ""):  # Such as a proxy's login page.
            raise ForwardingError(
                f"{span_count} spans were answered with a web page by {self._destination}. Check "
                "the path of its URL, which usually ends in /v1/traces."
            )
        response = ExportTraceServiceResponse()
        with contextlib.suppress(DecodeError):  # Some receivers accept spans with a body of JSON.
            response.ParseFromString(reply.content)
        message = without_secrets(response.partial_success.error_message, self._secrets)
        if rejected := response.partial_success.rejected_spans:
            raise PartlyRejected(
                f"{rejected} of {span_count} spans were rejected by {self._destination}, which "
                f"kept the rest: {message or 'it gave no reason'}."
            )
        if message and message != self._last_warning:
            self._last_warning = message
            logger.warning("tracebus got a warning from %s: %s.", self._destination, message)


def _status_message(reply: httpx2.Response) -> str:
    """The reason in the ``google.rpc.Status`` that a receiver sends with a refusal."""
    content_type = reply.headers.get("content-type", "")
    with contextlib.suppress(DecodeError, ValueError, LookupError, TypeError, RecursionError):
        if "protobuf" in content_type:
            # The same fields as a Status, a number and a text, which saves a dependency.
            return ExportTracePartialSuccess.FromString(reply.content).error_message
        if "json" in content_type:
            return str(reply.json()["message"])
    return ""
