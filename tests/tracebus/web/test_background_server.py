import contextlib
import logging
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tracebus.web import BackgroundServer, RequestBodyLimitMiddleware, RequireToken


async def echo(request):
    return Response(await request.body())


def app_with(handler, **options):
    return Starlette(routes=[Route("/", handler, methods=["POST"])], **options)


def test_serves_until_stopped_and_leaves_nothing_behind():
    threads = set(threading.enumerate())
    with httpx2.Client() as client, BackgroundServer(app_with(echo)) as server:
        assert client.post(server.url, content=b"hi").content == b"hi"
    server.stop()

    assert set(threading.enumerate()) <= threads
    with BackgroundServer(app_with(echo), port=server.port) as successor:
        assert successor.url == server.url


@pytest.mark.anyio
async def test_serves_a_caller_on_any_loop():
    with BackgroundServer(app_with(echo)) as server:
        async with httpx2.AsyncClient() as client:
            assert (await client.post(server.url, content=b"hi")).content == b"hi"


def test_a_port_in_use_raises_in_the_caller():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        BackgroundServer(app_with(echo), port=taken.getsockname()[1])


def test_signals_and_logging_stay_as_they_were(caplog):
    caplog.set_level(logging.INFO)
    handler = signal.getsignal(signal.SIGINT)
    with BackgroundServer(app_with(echo)) as server:
        httpx2.post(server.url)
        assert signal.getsignal(signal.SIGINT) is handler

    assert logging.getLogger("uvicorn.access").propagate
    assert [record for record in caplog.records if record.name.startswith("uvicorn")] == []


@pytest.mark.parametrize(("seconds", "grace", "answered"), [(0.05, 30, True), (600, 0, False)])
def test_stop_waits_for_a_request_only_as_long_as_asked(seconds, grace, answered):
    entered = threading.Event()

    async def slow(request):
        entered.set()
        await anyio.sleep(seconds)
        return Response(b"done")

    with ThreadPoolExecutor() as pool, BackgroundServer(app_with(slow)) as server:
        reply = pool.submit(httpx2.post, server.url)
        assert entered.wait(30)
        server.stop(grace)
    assert (reply.exception() is None) == answered


def test_lifespan_events_surround_the_serving():
    seen = []

    @contextlib.asynccontextmanager
    async def lifespan(app):
        seen.append("up")
        yield
        seen.append("down")

    with BackgroundServer(app_with(echo, lifespan=lifespan), lifespan=True):
        assert seen == ["up"]
    assert seen == ["up", "down"]


def test_a_failed_start_raises_in_the_caller():
    @contextlib.asynccontextmanager
    async def lifespan(app):
        raise ValueError("no database")
        yield

    with pytest.raises(RuntimeError, match="failed to start"):
        BackgroundServer(app_with(echo, lifespan=lifespan), lifespan=True)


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
    app = RequireToken(RequestBodyLimitMiddleware(app_with(echo), max_body_size=10), "s3cret")
    with BackgroundServer(app) as server:
        assert httpx2.post(server.url, **options).status_code == status


def test_an_empty_token_is_refused():
    with pytest.raises(ValueError, match="empty"):
        RequireToken(app_with(echo), "")
