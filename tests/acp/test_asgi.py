"""The middleware gives each request a run, on FastAPI under a real server."""

import asyncio
import contextlib
import socket
import threading

import httpx2
import pytest
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from recorded import eventually, folders, only_folder

import acp
import tracebus


class Question(BaseModel):
    order: str


@acp.tool
async def look_up(order):
    await asyncio.sleep(0.01)
    return order


def make_app():
    app = FastAPI()

    @app.middleware("http")  # It ends the body of a stream that has crashed, and raises later.
    async def pass_on(request, call_next):
        return await call_next(request)

    app.add_middleware(acp.ASGIMiddleware, only=lambda s: s["path"] != "/health", tags=["web"])

    @app.get("/stream")
    async def stream(order: str):
        async def body():
            yield "Looking. "
            yield await look_up(order)
            if order == "crash":
                raise KeyError("total")
            if order == "slow":
                await asyncio.sleep(60)

        return StreamingResponse(body())

    @app.post("/ask")
    @acp.entry
    def ask(question: Question, request: Request):
        return {"answer": question.order}

    @app.get("/status")
    async def status(code: int):
        raise HTTPException(code)

    @app.get("/health")
    async def health():
        return "ok"

    return app


@pytest.fixture(scope="module")
def client():
    server = uvicorn.Server(uvicorn.Config(make_app(), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx2.Client(base_url=url, headers={"connection": "close"}) as client:
            yield client
        server.should_exit = True
        thread.join()


def ended_runs(count=1):
    def ended():
        tracebus.flush()
        return [folder.meta["status"] != "active" for folder in folders()] == [True] * count

    eventually(ended)
    return [tracebus.load_run(folder.path) for folder in folders()]


def test_each_request_has_a_run_that_holds_the_steps_of_its_body(client):
    def get(order):
        assert client.get("/stream", params={"order": order}).text == f"Looking. {order}"

    threads = [threading.Thread(target=get, args=(order,)) for order in "ABC"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    runs = ended_runs(3)
    assert sorted([step.output for step in run.steps()] for run in runs) == [["A"], ["B"], ["C"]]
    for run in runs:
        assert (run.status, run.meta["tags"]) == ("success", ["web"])
        assert run.meta["metadata"] == {"method": "GET", "path": "/stream"}


def test_a_stream_that_crashes_is_a_failure(client):
    # Whether the client notices depends on Starlette's version.
    with contextlib.suppress(httpx2.TransportError):
        client.get("/stream", params={"order": "crash"})
    (run,) = ended_runs()
    assert (run.status, run.error.type) == ("failure", "KeyError")


def test_a_client_that_leaves_stops_the_run(client):
    with client.stream("GET", "/stream", params={"order": "slow"}) as response:
        next(response.iter_text())
    (run,) = ended_runs()
    assert (run.status, run.meta["termination_reason"]) == ("stopped", "client_left")


@pytest.mark.parametrize(("code", "status"), [(404, "success"), (503, "failure")])
def test_only_the_servers_errors_are_failures(client, code, status):
    assert client.get("/health").json() == "ok"
    assert client.get("/status", params={"code": code}).status_code == code
    assert [run.status for run in ended_runs()] == [status]


def test_an_endpoint_can_be_the_entry_and_no_header_is_stored(client):
    headers = {"x-customer-pass": "open sesame"}
    assert client.post("/ask", json={"order": "A-17"}, headers=headers).json() == {"answer": "A-17"}
    (run,) = ended_runs()
    assert (run.input["question"], run.output) == ({"order": "A-17"}, {"answer": "A-17"})
    assert "x-customer-pass" not in only_folder().everything()
    assert "b3BlbiBzZXNhbWU" not in only_folder().everything()  # The same in base64.
