"""A prompt node and a model router against a real model. Opt in by naming a server and a model:

TEST_LLAMA_SERVER=/path/to/llama-server TEST_LLAMA_MODEL=/path/to/chat-model.gguf pytest ...
"""

import contextlib
import os
import socket
import subprocess
import time

import httpx2
import pytest
from bundles import node, write_bundle

from agent_runtime import Runtime

SERVER, MODEL = os.environ.get("TEST_LLAMA_SERVER"), os.environ.get("TEST_LLAMA_MODEL")
pytestmark = pytest.mark.skipif(
    not (SERVER and MODEL), reason="needs llama.cpp: set TEST_LLAMA_SERVER and TEST_LLAMA_MODEL"
)


@pytest.fixture(scope="module")
def llama():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    flags = f"--host 127.0.0.1 --port {port} --offline --no-ui -c 2048 -t 1 -np 1".split()
    with subprocess.Popen([SERVER, "-m", MODEL, *flags], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with contextlib.suppress(httpx2.TransportError):
                    if httpx2.get(f"{url}/health").is_success:
                        break
                time.sleep(0.1)
            keys = {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy"}
            yield Runtime(env={"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, **keys})
        finally:
            server.kill()


@pytest.mark.anyio
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_prompt_node(llama, provider):
    ask = node(
        "prompt",
        {"country": "$.inputs.country"},
        model=f"{provider}/local",
        user="What is the capital of {{ country }}?",
        temperature=0,
        max_tokens=300,
    )
    trace = []
    output = await llama.arun(write_bundle({"ask": ask}), {"country": "France"}, trace.append)

    print(output)
    (response,) = [event for event in trace if event.event == "llm_response"]
    assert "Paris" in output["result"]["text"]
    assert response.input_tokens > 5 and response.output_tokens > 0


def test_a_model_router(llama):
    choices = ["fruit", "vehicle"]
    decide = {"model": "openai/local", "prompt": "Is an apple a fruit or a vehicle?"}
    branches = [{"when": {"field": "decision", "op": "eq", "value": c}, "goto": c} for c in choices]
    gate = node("router", decide_with={**decide, "choices": choices}, branches=branches)
    nodes = {"gate": gate} | {choice: node("parallel", branches={}) for choice in choices}

    output = llama.run(write_bundle(nodes, outputs={name: f"$.{name}.output" for name in nodes}))

    print(output)
    assert [choice for choice in choices if output[choice] == {}] == [output["gate"]["decision"]]
