"""An HTTP receiver on loopback that misbehaves as scripted, and reads OTLP or webhook bodies."""

import gzip
import json
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import which

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from requirements import require

HANG, RESET = "hang", "reset"


@dataclass
class Answer:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    time: float
    answer: object = None

    @property
    def accepted(self):
        return isinstance(self.answer, Answer) and self.answer.status < 300

    @property
    def content(self):
        zipped = self.headers.get("content-encoding") == "gzip"
        return gzip.decompress(self.body) if zipped else self.body


@dataclass
class Span:
    proto: object
    attributes: dict
    resource: dict

    def __getattr__(self, name):
        return getattr(self.proto, name)


def attributes_of(holder):
    def plain(value):
        kind = value.WhichOneof("value")
        if kind == "array_value":
            return [plain(item) for item in value.array_value.values]
        return getattr(value, kind)

    attributes = {pair.key: plain(pair.value) for pair in holder.attributes}
    assert len(attributes) == len(holder.attributes), "a key is repeated"
    return attributes


class Receiver(ThreadingHTTPServer):
    """Answers with the items of `script` in turn, and then with `default`.

    Each is an Answer, a status, HANG, RESET, or a function from the request to one of those.
    """

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.default, self.requests = [], 200, []
        self.stopping = threading.Event()
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        if certificate:  # It asks its clients for the same one.
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate[0])
            context.load_cert_chain(*certificate)
            context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exc_info):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # Clients may leave when they like.
            super().handle_error(request, client_address)

    def spans(self):
        bodies = [request.content for request in self.requests if request.accepted]
        return [
            Span(span, attributes_of(span), attributes_of(group.resource))
            for body in bodies
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def span(self, name):
        (found,) = [span for span in self.spans() if span.name == name]
        return found

    def parents(self):
        """Each span's name with its parent's, sorted."""
        spans = self.spans()
        names = {(span.trace_id, span.span_id): span.name for span in spans}
        return sorted(
            (span.name, names[span.trace_id, span.parent_span_id] if span.parent_span_id else "")
            for span in spans
        )

    def events(self):
        bodies = [json.loads(request.body) for request in self.requests if request.accepted]
        return [event for body in bodies for event in body["events"]]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, body, time.monotonic())
        answer = server.script.pop(0) if server.script else server.default
        answer = answer(request) if callable(answer) else answer
        request.answer = answer = Answer(answer) if isinstance(answer, int) else answer
        server.requests.append(request)
        if answer == HANG:
            server.stopping.wait(100)
        if answer in (HANG, RESET):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name, value in {**answer.headers, "content-length": len(answer.body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *arguments):
        pass


class ClosedPort(socket.socket):
    """A loopback port that refuses connections, and that nothing else can take meanwhile."""

    def __init__(self):
        super().__init__()
        self.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.getsockname()[1]}"


def make_certificate():
    """Return the paths of a new self-signed certificate for loopback, and of its key."""
    require(which("openssl"), "openssl is missing: apt-get install openssl")
    certificate, key = (str(Path(name).absolute()) for name in ("cert.pem", "key.pem"))
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost "
        "-addext subjectAltName=DNS:localhost,IP:127.0.0.1"
    )
    command = ["openssl", *options.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
