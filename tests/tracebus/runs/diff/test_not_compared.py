"""A verdict says which values it does not cover."""

import dataclasses
import json
import sqlite3
import threading
from contextlib import closing

import numpy
import pytest
from sample_agents import Boom, call, command, record

import acp
from tracebus.analysis import diff_runs
from tracebus.testing import expect

KEY = "sk-" + "aB3x" * 10


def not_compared(program, **options):
    diff = diff_runs(record(program), record(program), **options)
    assert diff.same
    return [(value.path, value.reason) for value in diff.not_compared]


def login(password):
    call("login", password=password, user="ann")


@dataclasses.dataclass
class Cart:
    owner: str

    def __post_init__(self):
        self._total = 5


def nested(levels):
    return [nested(levels - 1)] if levels else 0


@pytest.mark.parametrize(
    ("result", "path", "reason"),
    [
        ({"api_key": KEY}, "output.api_key", "it is masked"),
        (["a", f"use {KEY} now"], "output[1]", "part of it is masked"),
        (threading.Lock(), "output", "only its class is recorded, _thread.lock"),
        ([object()], "output[0]", "only its class is recorded, object"),
        (nested(201), "output" + "[0]" * 200, "it was nested too deeply to record"),
        ({"c": Cart("ann")}, "output.c", "the private attribute Cart._total is not recorded"),
    ],
    ids=["masked", "in text", "stand-in", "built-in", "cut", "private state"],
)
def test_a_value_that_is_not_held_is_named(result, path, reason):
    assert not_compared(lambda: call("get", result)) == [(path, reason)]


def test_values_that_were_left_out():
    hidden = acp.tool("get", capture_input=False, capture_output=False)(lambda: 1)
    assert [path for path, _ in not_compared(hidden)] == ["input", "output"]


def test_memory_and_errors_count_too_and_memory_only_once():
    def agent():
        for turn in range(3):
            acp.update_memory({"api_key": KEY, "turn": turn})
            call("think")
        call("pay", Boom(f"refused {KEY}"))

    paths = [path for path, _ in not_compared(agent)]
    assert paths == ["error.message", "memory.api_key", "error.message"]


def test_ordinary_values_and_ignored_ones_are_not_listed():
    ordinary = ["<br>", "<p>a.b</p>", "[1]", b"bytes", int, (1, 2), {1: 2}.keys()]
    assert not_compared(lambda: call("get", ordinary)) == []
    secret = {"api_key": KEY, "cart": Cart("ann")}
    assert not_compared(lambda: call("get", secret), ignore=["api_key", "cart"]) == []


def test_the_command_says_so_with_its_verdict(capsys):
    runs = [record(login, password).path for password in ("hunter2-Xq81", "letmein-Zr27")]
    assert command(capsys, "diff", *runs).out.splitlines()[-3:] == [
        "No difference shows in what was recorded.",
        "1 value could not be compared:",
        "  #1 tool login, input.kwargs.password: it is masked",
    ]
    listed = json.loads(command(capsys, "diff", *runs, "--json").out)["not_compared"]
    assert listed == [{"step": 1, "path": "input.kwargs.password", "reason": "it is masked"}]
    assert "--ignore" in command(capsys, "diff", *runs, "--strict", exit_code=2).err
    assert "the same" in command(capsys, "diff", *runs, "--strict", "--ignore", "password").out


def test_it_says_so_also_when_the_runs_differ(capsys):
    runs = [record(lambda n=n: call("get", n, api_key=KEY)).path for n in (1, 2)]
    assert "could not be compared" in command(capsys, "diff", *runs, "--strict", exit_code=1).out


def test_an_assertion_does_not_pass_because_a_value_is_masked():
    def agent():
        login("hunter2-Xq81")
        acp.update_memory({"password": "hunter2-Xq81", "note": f"key {KEY}"})

    checks = expect(record(agent))
    checks.state_not_contains("note", "something else").state_contains("password", "[masked]")
    with pytest.raises(AssertionError, match="password could not be compared: it is masked"):
        checks.state_not_contains("password", "hunter2-Xq81")
    with pytest.raises(AssertionError, match="password could not be compared: it is masked"):
        checks.tool_called_with("login", password="hunter2-Xq81")


def test_an_assertion_warns_that_any_object_of_the_class_would_pass():
    with closing(sqlite3.connect(":memory:")) as db:
        checks = expect(record(lambda: call("query", db=db)))
        with pytest.warns(UserWarning, match="db could not be compared: only its class"):
            checks.tool_called_with("query", db=db)


RING = []
RING.append(RING)


@pytest.mark.parametrize(
    ("memory", "key"),
    [
        ({"db": object()}, "db.total"),
        ({"db": object()}, "db.length"),
        (object(), "total"),
        ({"raw": b"abc"}, "raw.length"),
        ({"ring": RING}, "ring.0.0"),
        ({"big": numpy.zeros(1_000_001)}, "big.values.0"),
        ({"password": "hunter2-Xq81"}, "password.length"),
    ],
)
def test_a_path_into_what_was_not_recorded_is_unknown(memory, key):
    checks = expect(record(lambda: acp.update_memory(memory)))
    for assertion in (checks.state_contains, checks.state_not_contains):
        with pytest.raises(AssertionError, match="a value on its path is unknown"):
            assertion(key, 8)
