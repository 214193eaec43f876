"""Where the bundled engine deliberately does better than the Go binary."""

import json
import os
from pathlib import Path

import anyio
import pytest
from bundles import call, each, flow, node, write_bundle

from agent_runtime import FileInput, PriorOutputs, RunError, Runtime

PNG = b"\x89PNG\r\n\x1a\n"


def test_large_integers_are_exact(bundled):
    big = 9007199254740993
    bundle = write_bundle(
        {"a": call("echo", n="$.inputs.n")}, outputs={"n": "$.inputs.n", "text": "$.a.output.n"}
    )
    assert bundled.run(bundle, {"n": big}) == {"n": big, "text": str(big)}


def test_null_arguments_and_markup_arrive_unchanged(bundled):
    args = {"nothing": None, "html": "{{ html }}"}
    bundle = write_bundle(
        {"a": node("tool_call", {"html": "$.inputs.x"}, tool="echo@v1", args=args)}
    )
    assert bundled.run(bundle, {"x": ["<b>&"]}) == {"result": {"nothing": None, "html": '["<b>&"]'}}


def test_length_counts_characters(bundled):
    branch = {"when": {"field": "text", "op": "length_eq", "value": 1}, "goto": "a"}
    nodes = {
        "gate": node("router", {"text": "$.inputs.text"}, branches=[branch]),
        "a": call("echo"),
    }
    assert bundled.run(write_bundle(nodes, outputs={"a": "$.a.output"}), {"text": "é"}) == {"a": {}}


def test_file_bindings_take_file_inputs_and_optional_nulls(bundled):
    Path("a.png").write_bytes(PNG)
    bindings = {
        "given": {"from": "$.inputs.file", "type": "file_path"},
        "null": {"from": "$.inputs.null", "type": "file_path", "optional": True},
    }
    outputs = {"names": "$.a.output", "file": "$.inputs.file"}
    bundle = write_bundle({"a": call("echo", **bindings)}, outputs=outputs)

    assert bundled.run(bundle, {"file": FileInput("a.png"), "null": None}) == {
        "names": {"given": "a.png", "null": ""},
        "file": {"type": "file", "name": "a.png", "mediaType": "image/png", "size": 8},
    }


def test_a_file_over_the_limit_is_refused_unread(bundled):
    Path("huge.pdf").touch()
    os.truncate("huge.pdf", 257 << 20)
    with pytest.raises(RuntimeError, match=r"huge\.pdf.*256 MiB"):
        bundled.run(write_bundle({"a": call("echo")}), {"file": FileInput("huge.pdf")})


def test_outer_items_stay_visible_inside_concurrent_nodes(bundled):
    nodes = {
        "rows": each("fork", variable="row"),
        "fork": node("parallel", branches={"only": "cells"}),
        "cells": each("cell", "$.row", concurrency=2),
        "cell": call("echo", row="$.row", cell="$.item"),
    }
    output = bundled.run(write_bundle(nodes), {"items": [[7]]})
    assert output["result"]["items"] == [{"only": {"items": [{"row": "[7]", "cell": "7"}]}}]


def test_an_inner_item_of_the_same_name_only_hides_the_outer(bundled):
    bundled.tool("second_time")(lambda v, calls=[]: calls.append(v) or {"v": calls[1]})
    nodes = {
        "rows": each("cells"),
        "cells": each("cell", "$.item", on_error="retry:1"),
        "cell": call("second_time", v="$.item"),
    }
    output = bundled.run(write_bundle(nodes), {"items": [[7]]})
    assert output["result"]["items"] == [{"items": [{"v": "7"}]}]


AGAIN = node("subflow", {"items": "$.inputs.items"}, flow="main@v1")


@pytest.mark.parametrize(
    "nodes",
    [
        {"a": each("a")},
        {"a": each("a", concurrency=2)},
        {"a": each("a", on_error="skip")},
        {"a": each("a", on_error="retry:2")},
        {"a": node("parallel", branches={"only": "again"}), "again": AGAIN},
        {"a": node("parallel", branches=dict.fromkeys("wxyz", "a"))},
    ],
    ids=["map", "concurrent", "skipped", "retried", "subflow", "spreading"],
)
def test_endless_recursion_is_stopped(nodes):
    with pytest.raises(RunError, match="depth") as caught:
        Runtime().run(write_bundle(nodes), {"items": [1, 2]}, timeout=60)
    assert len(str(caught.value)) < 2000


def test_a_map_can_walk_a_tree(runtime):
    nodes = {"top": each("walk"), "walk": each("walk", "$.item")}
    output = runtime.run(write_bundle(nodes), {"items": [[[]]]})
    assert output == {"result": {"items": [{"items": [{"items": []}]}]}}


def test_a_cyclic_input_is_refused(bundled):
    cyclic = []
    cyclic.append(cyclic)
    with pytest.raises(TypeError, match="deeper than 128"):
        bundled.run(write_bundle({"a": call("echo")}), {"x": cyclic})


@pytest.mark.anyio
async def test_every_start_has_an_end_with_the_same_span(bundled, model_server):
    bundled.tool("hang")(anyio.sleep_forever)
    nodes = {
        "fork": node("parallel", branches={"x": "slow", "y": "ask"}),
        "slow": call("hang"),
        "ask": node("prompt", model="openai/m", user="Hi."),
    }
    trace = []
    model_server.play([{"status": 400}])
    with pytest.raises(RunError):
        await bundled.arun(write_bundle(nodes), on_event=trace.append)

    spans = {}
    for event in trace:
        assert event.parent_id in spans or event.event.startswith("flow_")
        spans.setdefault(event.span_id, []).append(event.event)
    assert sorted(spans.values()) == [
        ["flow_start", "flow_error"],
        ["llm_request", "llm_error"],
        ["node_start", "node_error"],
        ["node_start", "node_error"],
        ["node_start", "parallel_start", "node_error"],
        ["tool_start", "tool_error"],
    ]


def test_attachments_keep_one_order(bundled, model_server):
    for name in "ab":
        Path(name).write_text(name)
    ask = node("prompt", {"z": "$.inputs.a", "y": "$.inputs.b"}, model="m", user="Read.")
    model_server.play([{"text": "Done."}])
    bundled.run(write_bundle({"ask": ask}), {name: FileInput(name) for name in "ab"})
    _, *files = model_server.requests[0][2]["messages"][0]["content"]
    assert [file["source"]["data"] for file in files] == ["b", "a"]


def test_a_skipped_failure_is_not_banked(bundled, model_server):
    prior = PriorOutputs()
    model_server.play([{"status": 400}])
    ask = node("prompt", on_error="skip", model="openai/m", user="Hi.")
    assert bundled.run(write_bundle({"ask": ask}), prior_outputs=prior) == {"result": {}}
    assert prior.banked == {}


@pytest.mark.parametrize(("size", "banked"), [(2**20 - 100, 1), (2**20, 0)])
def test_an_output_over_the_limit_is_returned_but_not_banked(bundled, model_server, size, banked):
    prior = PriorOutputs()
    model_server.play([{"text": "x" * size}])
    ask = node("prompt", model="openai/m", user="Hi.")
    assert (
        len(bundled.run(write_bundle({"ask": ask}), prior_outputs=prior)["result"]["text"]) == size
    )
    assert len(prior.banked) == banked


@pytest.mark.parametrize(
    "changed", ["test.agent/nodes/gate/v1/parts/a.txt", "test.agent/b.txt", "c.png"]
)
def test_reuse_notices_every_file_that_an_answer_depends_on(bundled, model_server, changed):
    def router(prompt, goto):
        decide = {"model": "openai/m", "prompt": prompt, "choices": ["go"]}
        return node("router", decide_with=decide, branches=[{"default": True, "goto": goto}])

    def requests_made():
        model_server.play([{"text": '{"decision": "go"}'}] * 3)
        bundled.run(bundle, {"pages": [{"path": "c.png"}]}, prior_outputs=prior)
        prior.entries.update(prior.banked)
        return len(model_server.requests)

    sequence = {"type": "image_sequence", "input": "pages", "image_key": "path"}
    messages = [{"role": "user", "content": [sequence]}]
    nodes = {
        "gate": router("./parts/a.txt", "next"),
        "next": router("./../../../b.txt", "ask"),
        "ask": node("prompt", {"pages": "$.inputs.pages"}, model="openai/m", messages=messages),
    }
    bundle = write_bundle(nodes, files={"nodes/gate/v1/parts/a.txt": "A", "b.txt": "B"})
    Path("c.png").write_bytes(PNG)
    prior = PriorOutputs()

    assert (requests_made(), requests_made()) == (3, 0)
    Path(changed).write_bytes(Path(changed).read_bytes() + b"!")
    assert requests_made() == 1


def test_a_file_in_a_subflows_output_stays_a_file(bundled):
    Path("a.png").write_bytes(PNG)
    inner = flow({"idle": call("echo")}, outputs={"file": "$.inputs.file"})
    nodes = {
        "pass": node("subflow", {"file": "$.inputs.file"}, flow="inner@v1"),
        "name": call("echo", name="$.pass.output.file"),
    }
    bundle, trace = write_bundle(nodes, ["pass", "name"], subflows={"inner": inner}), []
    output = bundled.run(bundle, {"file": FileInput("a.png")}, trace.append)

    assert output == {"result": {"name": "a.png"}}
    assert '"size": 8' in json.dumps([vars(event) for event in trace])


@pytest.mark.anyio
async def test_branches_start_in_the_order_written(bundled):
    branches = {name: call("echo") for name in "cab"}
    bundle = write_bundle({"all": node("parallel", branches={n: n for n in branches}), **branches})
    for _ in range(8):
        trace = []
        await bundled.arun(bundle, on_event=trace.append)
        assert [event.node for event in trace if event.event == "node_start"] == ["all", *"cab"]


def test_a_prompt_edited_during_a_run_does_not_inherit_the_old_ones_answer(bundled, model_server):
    nodes = {"edit": call("edit"), "ask": node("prompt", model="openai/m")}
    bundle = write_bundle(nodes, ["edit", "ask"], files={"nodes/ask/v1/user.prompt": "Old."})
    bundled.tool("edit")(lambda: {"n": (bundle / "nodes/ask/v1/user.prompt").write_text("New.")})
    model_server.play([{"when": "Old.", "text": "stale"}, {"when": "New.", "text": "fresh"}])
    prior = PriorOutputs()

    assert bundled.run(bundle, prior_outputs=prior) == {"result": {"text": "stale"}}
    output = bundled.run(bundle, prior_outputs=PriorOutputs(prior.banked))
    assert output == {"result": {"text": "fresh"}}
