import json
import shlex
import sys
from pathlib import Path

import numpy
import pytest
from ecp_clients import evaluator
from many_runs import order
from nats_servers import Server
from receiver import Receiver
from recorded import cli, folders

import tracebus
from tracebus.sinks import NATSSink, OTLPSink


def labels_of(path):
    return tracebus.load_run(path).labels


def test_labels_come_from_a_session_a_run_and_the_command():
    with tracebus.session() as session:
        session.label("good", True)
        tracebus.label("score", numpy.float32(0.5))
    session.label("late", 1)
    tracebus.load_run(session.path).label("key", "sk-proj-" + "a1B2c3D4" * 5)
    cli(
        "label", session.id, "good=FALSE", "n=3", 'code="3"', "who=Ana Li", "late=", "--note", "why"
    )

    expected = {
        "good": False,
        "score": 0.5,
        "key": "[masked]",
        "n": 3,
        "code": "3",
        "who": "Ana Li",
    }
    assert json.dumps(labels_of(session.path)) == json.dumps(expected)
    assert "good=false  why" in cli("show").stdout
    assert "Name a run" in cli("label", "good=true", exit_code=2).stderr


@pytest.mark.parametrize("label", [("", 1), ("a", [1]), ("a", float("nan")), ("a", 2**64)])
def test_a_bad_label_is_refused(label):
    run = order()
    with pytest.raises((TypeError, ValueError)):
        run.label(*label)
    assert labels_of(run.path) == {}


def test_a_file_that_an_editor_has_saved_still_takes_labels():
    run = order()
    (run.path / "labels.jsonl").write_bytes(b'\xef\xbb\xbf\r\n{"name": "a", "value": 1}')
    run.label("b", 2)
    assert labels_of(run.path) == {"a": 1, "b": 2}


def test_labels_are_forwarded_and_exported_once():
    with Server("nats") as server, Receiver() as receiver:
        sinks = [NATSSink(server.url), OTLPSink(receiver.url)]
        with tracebus.session(sinks=sinks, drain_timeout=60) as run:
            run.label("good", False, note="why")
        cli("label", run.id, "score=2")
        cli("export", run.id, "--to", "nats", "--url", server.url)
        cli("collect", server.url, "--dir", "fleet", "--until-empty")
        (root,) = receiver.spans()

    collected = Path("fleet", run.id, "labels.jsonl")
    assert collected.read_text() == (run.path / "labels.jsonl").read_text()
    assert root.attributes["tracebus.label.good"] is False


def test_check_stores_its_verdicts():
    run = order(fails=True)
    tests = [
        {"name": "Sound", "assertions": [{"type": "no_failures"}]},
        {"name": "Short", "assertions": [{"type": "max_steps", "params": {"count": 9}}]},
    ]
    Path("tests.yaml").write_text(json.dumps({"tests": tests}))

    cli("check", "tests.yaml", exit_code=1)
    assert labels_of(run.path) == {}
    cli("check", "tests.yaml", "--store", exit_code=1)
    assert labels_of(run.path) == {"check:Sound": False, "check:Short": True}


def test_the_verdicts_of_an_evaluation_go_to_the_runs_that_it_caused():
    def scenario(name, expected):
        grader = {"type": "text_match", "condition": "equals", "value": expected}
        return {"name": name, "steps": [{"input": "hi", "graders": [grader]}]}

    agent = Path(__file__).parents[2] / "ecp/agents/echo.py"
    manifest = {
        "manifest_version": "v1",
        "name": "m",
        "target": shlex.join([sys.executable, str(agent)]),
    }
    manifest["scenarios"] = [scenario("wrong", "Bye"), scenario("right", "Echo: hi")]
    Path("m.yaml").write_text(json.dumps(manifest))
    for report in ("earlier.json", "report.json"):
        options = {"env": {"TRACEBUS_DIR": "traces"}, "exit_code": 2}
        evaluator("run", "-m", "m.yaml", "--json-out", report, **options)

    cli("label", "--ecp-report", "report.json")
    assert [labels_of(folder.path) for folder in folders()] == [
        {},
        {},
        {"ecp": False, "scenario": "wrong"},
        {"ecp": True, "scenario": "right"},
    ]
    Path("empty").mkdir()
    failed = cli("label", "--ecp-report", "report.json", "--dir", "empty", exit_code=2)
    assert "wrong, right" in failed.stderr
