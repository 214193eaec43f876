"""Loading and validating bundles as people really write and save them."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from bundles import call, each, node, write_bundle

from agent_runtime import RunError, Runtime

ASK = node("prompt", {"who": "$.inputs.who"}, model="openai/m")


def warnings_of(bundle, caplog):
    Runtime().validate(bundle)
    return [message.removeprefix("test.agent: ") for message in caplog.messages]


def edit(file, **changes):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | changes))


def test_every_error_is_reported_at_once_with_file_key_and_nearest_name():
    nodes = {"fetch": call("get_price"), "report": {"type": "tool_call", "on_eror": "skip"}}
    files = {
        "manifest.json": {"entry": "mian@v1", "tools_required": ["get_prize@v1"]},
        "nodes/cut/v1/node.json": '{\n"type": ',
        "nodes/typed/v1/node.json": {"type": 5, "inputs": []},
    }
    bundle = write_bundle(nodes, ["fetch", "reprot"], {"total": "$.fecth.output"}, files=files)

    with pytest.raises(RuntimeError) as caught:
        Runtime().validate(bundle)

    lines = str(caught.value).splitlines()
    assert lines[0] == "7 validation error(s):"
    for *place, hint in [
        ("nodes/cut/v1/node.json", "line 2"),
        ("nodes/typed/v1/node.json: type", "a string"),
        ("nodes/typed/v1/node.json: inputs", "an object"),
        ("manifest.json: entry", "Did you mean 'main@v1'?"),
        ("flows/main/v1/flow.json: edges[0].to", "Did you mean 'report'?"),
        ("flows/main/v1/flow.json: outputs.total", "Did you mean 'fetch'?"),
        ("nodes/fetch/v1/node.json: config.tool", "Did you mean 'get_prize@v1'?"),
        ("warning: nodes/report/v1/node.json: on_eror", "Did you mean 'on_error'?"),
    ]:
        assert [line for line in lines if place[0] in line and hint in line], place


def route(**branch):
    return node("router", {"score": "$.inputs.score"}, branches=[branch])


@pytest.mark.parametrize(
    ("definition", "key", "hint"),
    [
        ({"type": "tool_cal"}, "type", "'tool_call'"),
        (call("echo", "retry"), "on_error", "retry:N"),
        (call("echo", x="$.secnod.output"), "inputs.x.from", "'second'"),
        (call("echo", x="$.second.x"), "inputs.x.from", "$.second.output"),
        (call("echo", x={"from": "$.inputs.x", "optinal": True}), "inputs.x.optinal", "'optional'"),
        (call("echo", x={"from": "$.inputs.x", "type": "filepath"}), "inputs.x.type", "file_path"),
        (each("secnod"), "config.do", "'second'"),
        (each("second", concurency=2), "config.concurency", "'concurrency'"),
        (each("second", concurrency=2.0), "config.concurrency", "an integer"),
        (node("parallel", branches={"x": "secnod"}), "config.branches", "'second'"),
        (route(default=True, goto="first"), "config.branches[0].goto", "leads back"),
        (
            route(when={"field": "scor", "op": "eq", "value": 1}, goto="second"),
            "config.branches[0].when.field",
            "'score'",
        ),
        (
            route(when={"field": "score", "op": "lenght_eq", "value": 1}, goto="second"),
            "config.branches[0].when.op",
            "'length_eq'",
        ),
        (ASK | {"config": {"model": "m", "user": "{{ woh }}"}}, "config.user", "'who'"),
        (node("prompt", model="opnai/m", user="Hi."), "config.model", "'openai'"),
        (node("prompt", model="m", user="Hi.", output_schema={"type": 1}), "output_schema", "not"),
    ],
)
def test_what_the_go_binary_accepts_is_a_warning(definition, key, hint, caplog, go_binary):
    bundle = write_bundle({"first": definition, "second": call("echo")})
    Runtime(go_binary).validate(bundle)

    # No edge leads to the second node, which has a warning of its own.
    (warning,) = [
        each for each in warnings_of(bundle, caplog) if "nodes.second: nothing" not in each
    ]
    assert warning.startswith(f"nodes/first/v1/node.json: {key}: ") and hint in warning


def test_a_second_edge_is_a_warning(caplog):
    bundle = write_bundle({name: call("echo") for name in "abc"})
    edges = [{"from": "a", "to": "b"}, {"from": "a", "to": "c"}]
    edit(bundle / "flows/main/v1/flow.json", edges=edges)
    of_the_edge, of_the_node = warnings_of(bundle, caplog)
    assert "edges[0]: is never followed" in of_the_edge
    assert "nodes.b: nothing leads to it" in of_the_node


def test_an_isolated_runtime_warns_too(caplog):
    Runtime(isolated=True).validate(write_bundle({"a": call("echo") | {"on_eror": "skip"}}))
    assert [message for message in caplog.messages if "Did you mean 'on_error'?" in message]


def test_the_example_has_no_warnings(caplog):
    assert warnings_of(Path(__file__).parents[2] / "examples" / "quote.agent", caplog) == []


def test_a_broken_node_matters_only_if_it_runs(runtime):
    nodes = {"a": {"type": "future", "on_error": "skip"}, "b": call("echo"), "unused": each(5)}
    assert runtime.run(write_bundle(nodes, ["a", "b"]), stop_after="b") == {"a": {}, "b": {}}


def as_windows_saves(bundle):
    for file in filter(Path.is_file, bundle.rglob("*")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))


def with_strays(bundle):
    for stray in [
        ".DS_Store",
        "nodes/README.md",
        "nodes/.ipynb_checkpoints/v1/x",
        "nodes/__MACOSX/v1/._node.json",
        "nodes/ask/.ipynb_checkpoints/node-checkpoint.json",
        "nodes/ask/New folder/notes.txt",
        "flows/main/__pycache__/x.pyc",
        "tools",
    ]:
        (bundle / stray).parent.mkdir(parents=True, exist_ok=True)
        (bundle / stray).write_bytes(b"\x00\xff")


def with_a_linked_node(bundle):
    shutil.move(bundle / "nodes/ask", bundle / "shared")
    (bundle / "nodes/ask").symlink_to("../shared")


def with_capitals(bundle):
    for file in bundle.rglob("*.json"):
        file.write_text(json.dumps({k.title(): v for k, v in json.loads(file.read_text()).items()}))


@pytest.mark.parametrize(
    "alter", [as_windows_saves, with_strays, with_a_linked_node, with_capitals]
)
def test_untidy_bundles_run_like_clean_ones(bundled, model_server, caplog, alter):
    bundle = write_bundle({"ask": ASK}, files={"nodes/ask/v1/user.prompt": "Greet\n{{ who }}.\n"})
    alter(bundle)
    model_server.play([{"text": "Hi."}])

    assert bundled.run(bundle, {"who": "Zoë"}) == {"result": {"text": "Hi."}}
    assert model_server.requests[0][2]["messages"] == [{"role": "user", "content": "Greet\nZoë.\n"}]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        (b"", "line 1"),
        (b"[]", "must hold a JSON object"),
        (b'{"name": NaN}', "nan is not a JSON number"),
        (b'{"x":' * 200 + b"1" + b"}" * 200, "deeper than 128"),
        (b"[" * 1_000_000, "deeper than 128"),
        (b" " * (17 << 20), "limit of 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_named_with_the_cause(content, message):
    bundle = write_bundle({"a": call("echo")})
    (bundle / "manifest.json").write_bytes(content)
    with pytest.raises(RuntimeError, match=rf"^1 validation.*\n.*manifest\.json.*{message}"):
        Runtime().validate(bundle)


def test_a_pipe_in_place_of_a_file_is_not_waited_for():
    bundle = write_bundle({"a": call("echo")})
    (bundle / "nodes/a/v1/node.json").unlink()
    os.mkfifo(bundle / "nodes/a/v1/node.json")
    with pytest.raises(RuntimeError, match="not an ordinary file"):
        Runtime().validate(bundle)


@pytest.mark.parametrize("path", ["nowhere.agent", "test.agent/manifest.json", "."])
def test_what_is_no_bundle(path):
    write_bundle({"a": call("echo")})
    with pytest.raises(RuntimeError, match=r"not a bundle.*manifest\.json"):
        Runtime().validate(path)


@pytest.mark.parametrize("way", ["path", "link", "ref"])
def test_a_bundle_cannot_read_outside_its_folder(bundled, model_server, way):
    Path("secret.json").write_text('{"description": "private"}')
    decide = {"model": "openai/m", "prompt": "./../../../../secret.json", "choices": ["a"]}
    schema = {"$ref": Path("secret.json").absolute().as_uri()}
    definition = {
        "path": node("router", decide_with=decide, branches=[]),
        "link": ASK,
        "ref": node("prompt", model="openai/m", user="Hi.", output_schema=schema),
    }[way]
    bundle = write_bundle({"ask": definition})
    (bundle / "nodes/ask/v1/user.prompt").symlink_to(Path("secret.json").absolute())
    model_server.play([{"text": "{}"}])

    with pytest.raises(RunError, match=r"outside the bundle|not within the schema"):
        bundled.run(bundle, {"who": "x"})
    assert "private" not in str(model_server.requests)


def test_a_bundle_is_parsed_once_until_a_file_changes(bundled, model_server, caplog):
    def system_prompt():
        model_server.play([{"text": "Hi."}])
        bundled.run(bundle, {"who": "x"})
        return model_server.requests[0][2]["messages"][0]["content"]

    bundle = write_bundle({"ask": ASK | {"typo": 1}}, files={"nodes/ask/v1/user.prompt": "U"})
    time.sleep(0.05)
    assert [system_prompt(), system_prompt()] == ["U", "U"]
    assert len(caplog.messages) == 1

    file = bundle / "nodes/ask/v1/system.prompt"
    for text, pause in [("added", 0.05), ("edit1", 0), ("edit2", 0.05)]:
        file.write_text(text)
        os.utime(file, (1e9, 1e9 + 0.5))
        time.sleep(pause)
        assert system_prompt() == text
    file.unlink()
    assert system_prompt() == "U"


def test_text_that_is_not_utf_8_runs_as_on_the_go_binary(runtime, model_server, caplog):
    bundle = write_bundle({"ask": node("prompt", model="openai/m", system="Cafe")})
    file = bundle / "nodes/ask/v1/node.json"
    file.write_bytes(file.read_text().replace("Cafe", "Café").encode("latin-1"))
    file.with_name("user.prompt").write_bytes("Hi,\nZoë.".encode("latin-1"))
    model_server.play([{"text": "Hi."}])

    runtime.run(bundle)

    sent = [message["content"] for message in model_server.requests[0][2]["messages"]]
    assert sent == ["Caf\ufffd", "Hi,\nZo\ufffd."]
    assert "user.prompt: line 2: characters are lost. Save the file as UTF-8." in caplog.text
