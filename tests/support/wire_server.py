"""A loopback HTTP server that sends exactly the bytes that a test has scripted."""

import contextlib
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATIENCE_SECONDS = 20


@dataclass
class Reply:
    """A piece that is a `threading.Event` is waited for. *ending* is "whole", "cut" or "silent"."""

    pieces: list
    status: int = 200
    headers: dict = field(default_factory=dict)
    framing: str = "length"  # Or "chunked", or "close".
    ending: str = "whole"


def json_reply(value, status=200, headers=None):
    headers = {"Content-Type": "application/json", **(headers or {})}
    return Reply([json.dumps(value).encode()], status, headers)


def event(value):
    return b"data: " + json.dumps(value, ensure_ascii=False).encode() + b"\n\n"


def event_stream(pieces, **options):
    headers = {"Content-Type": "text/event-stream", **options.pop("headers", {})}
    return Reply(pieces, headers=headers, **{"framing": "chunked", **options})


def completion(text):
    message = {"role": "assistant", "content": text}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m-1",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
    }


def completion_events(words):
    common = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m-1"}
    choices = [{"index": 0, "delta": {"content": word}, "finish_reason": None} for word in words]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    chunks = [{**common, "choices": [choice]} for choice in choices]
    chunks.append({**common, "choices": [], "usage": completion("")["usage"]})
    return [*map(event, chunks), b"data: [DONE]\n\n"]


class WireServer(ThreadingHTTPServer):
    """`requests` has the method, path, headers and body of each, and `peers` its client's port."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.replies, self.requests, self.peers = deque(), [], []
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def play(self, *replies):
        """A reply of None closes the connection unanswered."""
        self.replies += replies

    def stop(self):
        if not self.stopped.is_set():
            self.stopped.set()
            self.shutdown()
            self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def __exit__(self, *exc_info):
        self.stop()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        server = self.server
        server.requests.append((self.command, self.path, self.headers, self._body()))
        server.peers.append(self.client_address[1])
        reply = None if server.stopped.is_set() else server.replies.popleft()
        self.close_connection = not reply or reply.ending != "whole" or reply.framing == "close"
        if reply and reply.status:
            self._send(reply)
        if reply and reply.ending == "silent":
            server.stopped.wait(PATIENCE_SECONDS)

    do_GET = do_POST = do_PUT = do_HEAD = answer

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _send(self, reply):
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if reply.framing == "length":
            size = sum(len(piece) for piece in reply.pieces if isinstance(piece, bytes))
            self.send_header("Content-Length", size + (0 if reply.ending == "whole" else 50))
        elif reply.framing == "chunked":
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            for piece in reply.pieces if self.command != "HEAD" else ():
                if isinstance(piece, threading.Event):
                    assert piece.wait(PATIENCE_SECONDS)
                elif piece and reply.framing == "chunked":
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                else:
                    self.wfile.write(piece)
            if reply.framing == "chunked" and reply.ending == "whole":
                self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass
