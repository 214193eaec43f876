"""Unchanged loops that are written by hand, on model clients and MCP clients."""

import os
import subprocess

import environments
import pytest
from unchanged import HERE, check_replay, outline

pytestmark = pytest.mark.frameworks

ENVIRONMENT = "agents"
PRELOAD = "openai.resources.chat, anthropic, trio, mcp"


@pytest.mark.parametrize(
    ("loop", "calls"),
    [
        ("raising", ["charge failure", "lookup_order"]),
        ("threads", ["charge failure", "lookup_order"]),
        ("asyncio", ["lookup_order", "lookup_order", "send_mail", "send_mail"]),
        ("trio", ["lookup_order", "send_mail"]),
        ("method", ["close_ticket"]),
        ("closures", ["notify", "notify"]),
        ("structured", []),
    ],
)
def test_a_loop(programs, loop, calls):
    assert programs.reproduce("hand_written.py", loop).tool_calls == calls


def test_a_crash_under_the_commands(programs):
    recorded = programs.reproduce("hand_written.py", "crash", exits=1, commands=True)
    assert recorded.tree == outline("""
        reason openai.chat
        tool charge failure
    """)


def test_embeddings(programs):
    recorded = programs.reproduce("retrieval.py")
    assert recorded.tree == outline("""
        reason openai.embeddings
        reason openai.chat
    """)


def test_litellm(programs):
    recorded = programs.reproduce("litellm_loop.py")
    assert recorded.tool_calls == ["lookup_order", "refund"]


def test_the_clock_and_chance_in_a_prompt(programs):
    recorded = programs.reproduce("ambient_prompt.py", varies=True, commands=True)
    assert recorded.tree == outline("""
        reason openai.chat
    """)


def test_tools_of_an_mcp_server(programs):
    recorded = programs.reproduce("mcp_loop.py")
    assert recorded.tool_calls == ["lookup_order", "refund"]
    assert recorded.step("lookup_order").input == {"order_id": "A-17"}


def test_parallel_mcp_calls_on_trio(programs):
    recorded = programs.reproduce("mcp_clients.py", "trio")
    assert recorded.tool_calls == ["charge failure", "lookup_order"]


@pytest.mark.parametrize(("transport", "path"), [("http", "mcp"), ("sse", "sse")])
def test_an_mcp_server_over_http(programs, transport, path):
    command = [environments.program(ENVIRONMENT), HERE / "programs" / "orders_server.py"]
    variables = {"SIDE_EFFECTS": os.path.abspath("side_effects.txt")}
    options = {"env": variables, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--more", "--http"], **options) as server:
        try:
            argv = (
                "mcp_clients.py",
                transport,
                f"http://127.0.0.1:{int(server.stdout.readline())}/{path}",
            )
            recorded = programs.run("record", *argv)
        finally:
            server.kill()
    assert recorded.tool_calls == ["charge failure", "lookup_order"]
    check_replay(programs.run("replay", *argv, origin=recorded), recorded)


def test_names_that_do_not_tell_the_function(programs):
    unclear = programs.run("record", "unclear_names.py", commands=True)
    assert "--tool billing:Ledger.refund or --tool unclear_names:refund" in unclear.stderr
    assert "The model called email once" in unclear.stderr
    tools = ["unclear_names:audit", "unclear_names:refund", "billing:write_to_customer"]
    recorded = programs.reproduce("unclear_names.py", tools=tools, commands=True)
    assert recorded.tool_calls == ["audit", "refund", "write_to_customer"]
    assert "The model called" not in recorded.stderr
