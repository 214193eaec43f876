"""The demo's run in a real Phoenix. Opt in with `TEST_PHOENIX=1 pytest -k phoenix`."""

import json
import os
import sys
from pathlib import Path

import httpx2
import pytest
from phoenix_server import phoenix
from recorded import eventually, only_folder, run_command

import tracebus
from tracebus.sinks._export import ForwardingError, send_run

DEMO = Path(__file__).parents[3] / "examples" / "quote_agent.py"
KINDS = {"reason": "LLM", "tool": "TOOL"}

pytestmark = [
    pytest.mark.skipif(not os.environ.get("TEST_PHOENIX"), reason="set TEST_PHOENIX=1 to run it"),
    pytest.mark.timeout(1200),
]


def spans_at(url, count):
    def arrived():
        reply = httpx2.get(f"{url}/v1/projects/demo/spans", timeout=60)
        spans = reply.json()["data"] if reply.is_success else []
        return spans if len(spans) >= count else None

    return eventually(arrived, seconds=120)


def test_phoenix_shows_the_demos_run_and_stores_it_once(monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "openinference.project.name=demo")
    with phoenix("phoenix") as url:
        run_command([sys.executable, DEMO], env={"TRACEBUS_FORWARD": f"otlp+{url}"})
        run = tracebus.load_run(only_folder().path)
        steps = only_folder().steps
        spans = spans_at(url, len(steps) + 1)

        # Phoenix stores in order, so once a later run shows, the second copy has been dealt with.
        send_run(run, "otlp", url)
        with pytest.raises(ForwardingError):
            send_run(run, "otlp", f"{url}/projects")
        run_command([sys.executable, DEMO], env={"TRACEBUS_FORWARD": f"otlp+{url}"})
        both = spans_at(url, 2 * len(spans))
    assert sum(span["attributes"]["tracebus.run.id"] == run.id for span in both) == len(steps) + 1

    by_step = {span["attributes"].get("tracebus.step.id"): span for span in spans}
    assert (by_step[None]["span_kind"], by_step[None]["parent_id"]) == ("AGENT", None)
    for step in steps:
        span = by_step[step["step_id"]]
        shown = span["attributes"]
        assert span["span_kind"] == KINDS.get(step["phase"], "CHAIN")
        assert span["parent_id"] == by_step[step["parent_id"]]["context"]["span_id"]
        assert span["status_code"] == ("OK" if step["status"] == "success" else "ERROR")
        assert json.loads(shown.get("input.value", "null")) == step["input"]
        assert json.loads(shown.get("output.value", "null")) == step["output"]

    first, last = (by_step[step["step_id"]]["attributes"] for step in steps if step["usage"])
    assert (first["llm.token_count.prompt"], first["llm.token_count.completion"]) == (24, 6)
    assert (last["llm.token_count.prompt"], last["llm.token_count.completion"]) == (72, 4)
    assert last["llm.model_name"] == "scripted-1"
    assert first["llm.input_messages.0.message.role"] == "user"
    assert last["llm.output_messages.0.message.content"] == "Order 40 of A-1."
