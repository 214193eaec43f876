import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from recorded import eventually, run_program
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from web_loop import web_tasks

from tracebus.concurrency import block
from tracebus.web import BackgroundServer, LimitBody, RequireToken


async def echo(request):
    return Response(await request.body())


def app_with(handler):
    return Starlette(routes=[Route("/", handler, methods=["POST"])])


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    eventually(lambda: not web_tasks())  # The tool server of an earlier test's flow.
    gc.collect()
    descriptors = len(os.listdir("/dev/fd"))
    yield
    eventually(lambda: not web_tasks())
    assert len(os.listdir("/dev/fd")) <= descriptors


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), 30)


def test_serves_until_stopped_and_frees_the_port():
    with httpx2.Client() as client, BackgroundServer(app_with(echo)) as server:
        assert client.post(server.url, content=b"hi").content == b"hi"
    server.stop()

    with BackgroundServer(app_with(echo), port=server.port) as successor:
        assert successor.url == server.url


@pytest.mark.parametrize("used", [False, True])
def test_hanging_up_shuts_out_old_and_new_clients(used):
    server = BackgroundServer(app_with(echo))
    if used:
        httpx2.post(server.url)
    with connect(server) as early:
        block(server.hang_up())
        with pytest.raises(ConnectionRefusedError):
            connect(server)
        with contextlib.suppress(ConnectionResetError):
            assert early.recv(1) == b""


@pytest.mark.anyio
async def test_serves_a_caller_on_any_loop():
    with BackgroundServer(app_with(echo)) as server:
        async with httpx2.AsyncClient() as client:
            assert (await client.post(server.url, content=b"hi")).content == b"hi"


def test_a_port_in_use_raises_in_the_caller():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        BackgroundServer(app_with(echo), port=taken.getsockname()[1])


def test_signals_and_logging_stay_as_they_were(caplog):
    caplog.set_level(1)
    handler = signal.getsignal(signal.SIGINT)
    with BackgroundServer(app_with(echo)) as server:
        httpx2.post(server.url, headers={"Connection": "Upgrade", "Upgrade": "h2c"})
        assert signal.getsignal(signal.SIGINT) is handler
        logging.getLogger("uvicorn.access").info("the host's own server")

    logged = [record.message for record in caplog.records if record.name.startswith("uvicorn")]
    assert logged == ["the host's own server"]


def test_an_error_in_the_app_is_logged(caplog):
    with BackgroundServer(app_with(lambda request: 1 / 0)) as server:
        assert httpx2.post(server.url).status_code == 500
    assert "ZeroDivisionError" in caplog.text


def test_stop_cuts_off_a_request_and_waits_for_its_handler_to_unwind(caplog):
    entered, unwound = threading.Event(), threading.Event()

    async def endless(request):
        entered.set()
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0.3)
            unwound.set()

    with ThreadPoolExecutor() as pool:
        with BackgroundServer(app_with(endless)) as server:
            reply = pool.submit(httpx2.post, server.url, timeout=30)
            assert entered.wait(30)
        assert unwound.is_set()
    assert isinstance(reply.exception(), httpx2.RemoteProtocolError)
    assert caplog.messages == []


def test_stop_does_not_wait_for_a_client_that_never_reads():
    server = BackgroundServer(Response(bytes(32 << 20)))
    with connect(server) as client, server:
        client.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"


def test_a_forked_child_can_serve():
    source = """
        import os, httpx2
        from starlette.responses import Response
        from tracebus.web import BackgroundServer

        def visit(name):
            with BackgroundServer(Response(name)) as server:
                print(httpx2.get(server.url).text, flush=True)

        visit("parent")
        if os.fork():
            os.wait()
        else:
            visit("child")
    """
    assert run_program(source).stdout.split() == ["parent", "child"]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"headers": {"Authorization": "Bearer s3cret"}}, 200),
        ({"auth": ("anyone", "s3cret")}, 200),
        ({}, 401),
        ({"auth": ("s3cret", "")}, 401),
        ({"headers": {"Authorization": "Bearer s3cre"}}, 401),
        ({"headers": {"Authorization": "Bearer é".encode()}}, 401),
        ({"headers": {"Authorization": "Basic a"}}, 401),
        ({"auth": ("anyone", "s3cret"), "content": b"x" * 11}, 413),
    ],
)
def test_guards(options, status):
    app = RequireToken(LimitBody(app_with(echo), max_bytes=10), "s3cret")
    with BackgroundServer(app) as server:
        assert httpx2.post(server.url, **options).status_code == status


def test_an_empty_token_is_refused():
    with pytest.raises(ValueError, match="empty"):
        RequireToken(app_with(echo), "")
