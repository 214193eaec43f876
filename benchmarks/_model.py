"""A loopback model with no latency, in a process of its own so that its time is not counted."""

import contextlib
import json
import random
import string
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pydoc_data.topics import topics

CHUNKS = 1000
WORDS = topics["compound"].split()
HEAD = {
    "id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",
    "created": 1741570283,
    "model": "gpt-4o-2024-08-06",
    "service_tier": "default",
    "system_fingerprint": "fp_fc9f1d7035",
}
USAGE = {"prompt_tokens": 20, "completion_tokens": 40, "total_tokens": 60}


def whole_reply(number):
    message = {"role": "assistant", "content": " ".join(WORDS[number % 4000 :][:40])}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
    reply = {**HEAD, "object": "chat.completion", "choices": [choice], "usage": USAGE}
    return json.dumps(reply, indent=2, ensure_ascii=False) + "\n"


def events():
    """As OpenAI sends them, each padded with a few random characters."""
    chance = random.Random(1)
    for number, word in enumerate(WORDS[:CHUNKS], 1):
        ending = "stop" if number == CHUNKS else None
        choice = {"index": 0, "delta": {"content": f" {word}"}, "logprobs": None}
        chunk = {**HEAD, "object": "chat.completion.chunk"}
        chunk["choices"] = [{**choice, "finish_reason": ending}]
        chunk["obfuscation"] = "".join(chance.choices(string.ascii_letters, k=chance.randrange(12)))
        yield f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n".encode()
    yield b"data: [DONE]\n\n"


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    stream = b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in [*events(), b""])

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        if b'"stream":true' in request:
            body = self.stream
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
        else:
            body = whole_reply(len(request)).encode()
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """A client hangs up after a stream's last event."""


@contextlib.contextmanager
def model_url():
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.terminate()


if __name__ == "__main__":
    with Server(("127.0.0.1", 0), Model) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
