import asyncio
import contextlib
import http.client
import json
import socket
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from ecp_clients import PATIENCE, ask, client_of, line, listening, request, step
from recorded import eventually, folders, only_folder, program
from starlette.applications import Starlette
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

import acp
import ecp
from ecp import _http
from tracebus.web import BackgroundServer


class Counter:
    count = 0

    @ecp.on_step
    def step(self, text):
        self.count += 1
        return self.count

    @ecp.on_reset
    async def reset(self):
        self.count = 0


@pytest.fixture
def serve(monkeypatch):
    """Runs `serve_http` on loopback, whichever host it names, with *visit* in place of waiting."""

    def run(agent, visit, **options):
        class Server(BackgroundServer):
            def __init__(self, app, host, port):
                super().__init__(app)

            def wait(self):
                with httpx2.Client(base_url=self.url, timeout=PATIENCE) as client:
                    visited.append(visit(client))

        visited = []
        monkeypatch.setattr(_http, "BackgroundServer", Server)
        ecp.serve_http(agent, **options)
        return visited[0]

    return run


def say(client, text="x"):
    return client.post("/ecp", json=step(text)).json()["result"]["public_output"]


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("POST", "/ecp?x=1", {}, 200),
        ("GET", "/ecp/", {"Origin": "null"}, 404),
        ("GET", "/ecp", {"Origin": "null"}, 403),
        ("POST", "/ecp", {"Origin": "http://localhost:1"}, 403),
        ("POST", "/ecp", {"Origin": "http://localhost:PORT"}, 200),
        *[(m, "/ecp", {"Accept": "a/b"}, 405) for m in ("GET", "DELETE", "PUT", "HEAD", "OPTIONS")],
        ("POST", "/ecp", {"Accept": "text/event-stream", "Content-Type": "a/b"}, 406),
        ("POST", "/ecp", {"Accept": "application/json;q=0.0, */*"}, 406),
        ("POST", "/ecp", {"Accept": "text/html, Application/*; q=0.5"}, 200),
        ("POST", "/ecp", {"Content-Type": "text/plain; x=application/json"}, 415),
        ("POST", "/ecp", {"Content-Type": "Application/JSON; charset=utf-8"}, 200),
    ],
)
def test_checks_apply_in_order(serve, method, path, headers, status):
    def visit(client):
        sent = {k: v.replace("PORT", str(client.base_url.port)) for k, v in headers.items()}
        return client.request(method, path, headers=sent, content=line(step("x")))

    response = serve(Counter(), visit, path="ecp")
    assert response.status_code == status
    assert bool(response.content) == (status == 200)
    assert response.headers.get("allow") == ("POST" if status == 405 else None)


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, -32700),
        (b"\xff", 400, -32700),
        pytest.param(b"[" * 100_000, 400, -32700, id="deep"),
        (b"[]", 200, -32600),
        (b'{"jsonrpc": "2.0", "method": "unknown"}', 202, None),
    ],
)
def test_status_of_a_body(serve, body, status, code):
    response = serve(Counter(), lambda client: client.post("/ecp", content=body))
    assert response.status_code == status
    if code:
        assert response.json()["error"]["code"] == code
        assert response.headers["content-type"] == "application/json; charset=utf-8"
    else:
        assert response.content == b""


@pytest.mark.parametrize(("length", "status"), [("abc", 400), ("-1", 400), (2**26 + 1, 413)])
def test_a_bad_length_is_refused_before_any_body_is_sent(serve, length, status):
    def visit(client):
        connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port)
        with contextlib.closing(connection):
            connection.request("POST", "/ecp", headers={"Content-Length": str(length)})
            return connection.getresponse().status, say(client)

    assert serve(Counter(), visit) == (status, "1")


def test_a_chunked_body_is_read_up_to_the_limit(serve):
    def visit(client):
        body = line(step("x"))
        bodies = ([b" " * 2**20] * 65, [body[:9], body[9:]])
        return [client.post("/ecp", content=iter(chunks)).status_code for chunks in bodies]

    assert serve(Counter(), visit) == [413, 200]


def test_an_offer_to_upgrade_is_declined_and_the_body_is_read(serve):
    """Java's client makes one with each request, and so does `curl --http2`."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}

    def visit(client):
        body = line(step("x"))
        bodies = (body, iter([body[:9], body[9:]]), body + b" " * 2**20)
        responses = [client.post("/ecp", content=each, headers=offer) for each in bodies]
        return [each.json()["result"]["public_output"] for each in responses]

    assert serve(Counter(), visit) == ["1", "2", "3"]


def test_a_client_that_waits_for_100_continue_gets_it_and_then_its_answer(serve):
    def visit(client):
        body = line(step("x"))
        head = b"POST /ecp HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nConnection: close\r\n"
        with socket.create_connection(("127.0.0.1", client.base_url.port), PATIENCE) as connection:
            connection.sendall(b"%sContent-Length: %d\r\n\r\n" % (head, len(body)))
            with connection.makefile("rb") as replies:
                interim = replies.readline()
                connection.sendall(body)
                return interim, replies.read().rpartition(b"\r\n")[2]

    interim, answer = serve(Counter(), visit)
    assert interim == b"HTTP/1.1 100 Continue\r\n"
    assert json.loads(answer)["result"]["public_output"] == "1"


def test_pipelined_requests_are_answered_and_the_idle_connection_is_then_closed():
    body = line(step("x"))
    post = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    with (
        BackgroundServer(ecp.asgi_app(Counter()), idle_seconds=1) as server,
        socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection,
    ):
        connection.sendall(post * 2)
        with connection.makefile("rb") as replies:
            assert replies.read().count(b"HTTP/1.1 200 OK") == 2


def test_given_origins_replace_the_default_ones(serve):
    def visit(client):
        origins = ("https://app.example", str(client.base_url).rstrip("/"))
        return [client.post("/ecp", json=[], headers={"Origin": o}).status_code for o in origins]

    assert serve(Counter(), visit, allowed_origins=["https://app.example"]) == [200, 403]


def test_a_token_is_required_if_one_is_set(serve):
    def visit(client):
        offers = ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer right"})
        return [client.post("/ecp", json=step("x"), headers=each).status_code for each in offers]

    agent = Counter()
    assert (serve(agent, visit, token="right"), agent.count) == ([401, 401, 200], 1)
    with pytest.raises(ValueError, match="empty"):
        serve(agent, visit, token="")


@pytest.mark.parametrize(
    ("host", "token", "warns"),
    [("0.0.0.0", None, 1), ("", None, 1), ("::", "t", 0), ("::1", None, 0), ("localhost", None, 0)],
)
def test_listening_beyond_loopback_without_a_token_warns(serve, host, token, warns):
    with warnings.catch_warnings(record=True, action="always") as caught:
        serve(Counter(), bool, host=host, token=token)
    assert sum("without a token" in str(each.message) for each in caught) == warns


@pytest.mark.parametrize(("options", "second"), [({}, "2"), ({"reset_on_initialize": True}, "1")])
def test_each_initialize_starts_a_run_and_resets_only_on_request(serve, options, second):
    def visit(client):
        return [client.post("/ecp", json=request("initialize")) and say(client) for _ in range(2)]

    assert serve(Counter(), visit, trace_dir="traces", **options) == ["1", second]
    runs = [(run.meta["status"], run.column("name")) for run in folders()]
    assert runs == [("success", ["agent/initialize", "agent/step"])] * 2


def test_requests_join_the_session_around_the_server(serve):
    with acp.session():
        serve(Counter(), say)
    assert only_folder().column("name") == ["agent/step"]


def test_64_steps_overlap_with_no_loop_in_their_threads(serve):
    everyone = threading.Barrier(64, timeout=PATIENCE)

    class Agent:
        @ecp.on_step
        def step(self, text):
            everyone.wait()
            return asyncio.run(asyncio.sleep(0, text))

    def visit(client):
        with ThreadPoolExecutor(64) as pool:
            return list(pool.map(say, [client] * 64, texts))

    texts = list(map(str, range(64)))
    assert serve(Agent(), visit) == texts


def test_an_async_step_that_blocks_delays_no_request_without_a_hook(serve):
    started, answered, loops = threading.Event(), threading.Event(), []

    class Agent:
        @ecp.on_step
        async def step(self, text):
            loops.append(asyncio.get_running_loop())
            started.set()
            return answered.wait(PATIENCE)

    def visit(client):
        with ThreadPoolExecutor() as pool:
            blocked = pool.submit(say, client)
            started.wait(PATIENCE)
            client.post("/ecp", json=request("initialize"))
            answered.set()
            return blocked.result(), say(client)

    assert serve(Agent(), visit) == ("True", "True")
    assert loops[0] is loops[1]


def test_sigterm_ends_the_process_in_the_middle_of_a_blocked_step():
    command = program("""
        import atexit, pathlib, time, ecp
        atexit.register(pathlib.Path("exited").touch)
        ecp._sigterm._GRACE_SECONDS = 999  # So it is not the deadline that ends the process.

        class Agent:
            @ecp.on_step
            def step(self, text):
                pathlib.Path("started").touch()
                time.sleep(999)

        ecp.serve_http(Agent(), port=0, path="/agent")
    """)
    with listening(command) as child, ThreadPoolExecutor() as pool:
        assert child.url.startswith("http://127.0.0.1:") and child.url.endswith("/agent")
        pool.submit(httpx2.post, child.url, json=step("x"), timeout=PATIENCE)
        eventually(Path("started").exists)
        child.terminate()
        assert child.wait(PATIENCE) == 0
    assert Path("exited").exists()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("route", "path"),
    [
        (lambda: Route("/ecp", ecp.asgi_app(Counter())), "/ecp"),
        (lambda: Mount("/agents", ecp.asgi_app(Counter(), path="/ecp")), "/agents/ecp"),
    ],
)
async def test_the_app_can_be_mounted(route, path):
    async with client_of(Starlette(routes=[route()])) as client:
        assert (await client.post(path, json=step("x"))).json()["result"]["public_output"] == "1"
        assert (await client.post(f"{path}/other", json=step("x"))).status_code == 404


@pytest.mark.anyio
async def test_a_mounted_app_runs_async_hooks_on_its_own_loop():
    class Agent:
        @ecp.on_step
        async def step(self, text):
            return threading.get_ident()

    response = await ask(ecp.asgi_app(Agent()), step("x"))
    assert response["result"]["public_output"] == str(threading.get_ident())


def test_the_last_scenario_ends_with_the_apps_lifespan():
    app = ecp.asgi_app(Counter(), trace_dir="traces")
    with TestClient(app) as client:
        client.post("/", json=step("x"))
    assert only_folder().meta["status"] == "success"
