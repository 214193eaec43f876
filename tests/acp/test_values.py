"""Any value can be recorded: the caller keeps its object, and the files stay strict JSON."""

import collections
import dataclasses
import datetime
import decimal
import enum
import gc
import io
import math
import pathlib
import threading
import tracemalloc
import uuid
import weakref
from collections.abc import Iterable
from unittest.mock import Mock

import pydantic
import pytest
from recorded import only_folder

import acp
import tracebus


def recorded(value):
    """What the files hold of *value*, as an argument, a result and a memory."""
    calls = []

    @acp.tool(retry_policy=2)
    def echo(value):
        calls.append(1)
        return value

    with acp.session():
        assert echo(value) is value
        acp.update_memory(value)
    folder = only_folder()
    (step,) = folder.steps
    assert step["status"] == "success" and len(calls) == 1
    assert step["input"]["value"] == step["output"] == folder.memory("snap_001")
    return step["output"]


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass
class Point:
    x: int
    tags: set


class Receipt(pydantic.BaseModel, extra="allow"):
    amount: decimal.Decimal
    link: pydantic.AnyUrl
    pin: pydantic.SecretStr
    internal: str = pydantic.Field("hidden", exclude=True)


class Redacting(pydantic.BaseModel):
    card: str

    @pydantic.field_serializer("card")
    def last_digits(self, card):
        return card[-4:]


class Dumps:
    def model_dump(self):
        return {"when": datetime.date(2026, 1, 2)}


class Text(str):
    pass


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Point(1, {"b", "a"}), {"x": 1, "tags": ["a", "b"]}),
        (
            Receipt(amount="1.50", link="http://a.example/", pin="1234", note="extra"),
            {
                "amount": "1.50",
                "link": "http://a.example/",
                "pin": "<pydantic.types.SecretStr>",
                "note": "extra",
            },
        ),
        (Redacting(card="4111111111111111"), {"card": "1111"}),
        (pydantic.RootModel[list[int]]([1]), [1]),
        (Dumps(), {"when": "2026-01-02"}),
        ((1, frozenset([2]), collections.deque([3])), [1, [2], [3]]),
        (collections.OrderedDict(a=Text("t")), {"a": "t"}),
        (datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC), "2026-01-02T03:04:00+00:00"),
        ([uuid.UUID(int=1), pathlib.PurePosixPath("/a")], [str(uuid.UUID(int=1)), "/a"]),
        ([Colour.RED, Level.HIGH], ["red", 3]),
        (
            [b"abc", threading.Lock(), int],
            ["<bytes, 3 long, crc 352441c2>", "<_thread.lock>", "<class int>"],
        ),
        ([math.nan, {"a": [math.inf]}, -math.inf], ["NaN", {"a": ["Infinity"]}, "-Infinity"]),
        ([10**30, 10**5000], [10**30, hex(10**5000)]),
        ({1: "a", "1": "b", None: "c"}, {"1": "b", "1 (2)": "a", "null": "c"}),
        ({datetime.date(2026, 1, 2): 1, (1, 2): 2}, {"2026-01-02": 1, "[1,2]": 2}),
        ("é😀\n\r\x00\x1b\u2028", "é😀\n\r\x00\x1b\u2028"),
        ({"a\ud83d": "b\ud83dc😀"}, {"a\\ud83d": "b\\ud83dc😀"}),
        ([], []),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_becomes_plain_data(value, expected):
    assert recorded(value) == expected


def test_iterators_are_never_advanced():
    class Lazy(pydantic.BaseModel):
        rows: Iterable[int]

    rows, file, model = (n for n in range(3)), io.StringIO("text"), Lazy(rows=iter([1, 2]))
    stored = recorded({"rows": rows, "nested": [file], "model": model})
    assert (stored["rows"], stored["nested"]) == ("<generator>", ["<_io.StringIO>"])
    assert (list(rows), file.read(), list(model.rows)) == ([0, 1, 2], "text", [1, 2])


def test_an_object_that_fights_back_harms_no_neighbour():
    def refuse(*_):
        raise RuntimeError

    hostile = [
        type("NoRepr", (), {"__repr__": refuse, "__str__": refuse})(),
        type("NoAttributes", (), {"__getattribute__": refuse})(),
        type("NoDump", (), {"model_dump": refuse})(),
        type("DumpsItself", (), {"model_dump": lambda self: type(self)()})(),
        type("NoIteration", (list,), {"__iter__": refuse})([1]),
        Mock(),
    ]
    first, *stand_ins, items, mock, last = recorded(["first", *hostile, "last"])
    assert (first, items, mock, last) == ("first", [1], "<unittest.mock.Mock>", "last")
    assert [text.rpartition(".")[2] for text in stand_ins[:3]] == [
        "NoRepr>",
        "NoAttributes>",
        "NoDump>",
    ]
    assert stand_ins[3].startswith("<")


def test_only_a_back_reference_is_a_cycle():
    shared = {"n": 1}
    value = {"a": shared, "b": shared}
    value["me"] = [value]
    assert recorded(value) == {"a": {"n": 1}, "b": {"n": 1}, "me": ["<cycle>"]}


def output_of(value):
    with acp.session(tool_logs=False) as run:
        acp.tool(lambda: {"value": value, "neighbour": 1})()
    (step,) = tracebus.load_run(run.path).steps()
    assert step.output["neighbour"] == 1
    return step.output["value"]


def test_deep_nesting_is_cut_with_a_marker():
    value = []
    for _ in range(10_000):
        value = [value]
    stored, depth = output_of(value), 0
    while isinstance(stored, list):
        (stored,), depth = stored, depth + 1
    assert (depth, stored) == (199, "<cut: nested too deeply>")


@pytest.mark.parametrize("pair", [lambda x: [x, x], lambda x: Point(x, x)], ids=["list", "object"])
def test_wide_sharing_is_cut_with_a_marker(pair):
    value = "leaf"
    for _ in range(50):
        value = pair(value)
    assert "<cut: too large>" in str(output_of(value))


def test_a_long_text_repeated_without_end_is_cut():
    text = "x" * 2**20
    stored = output_of([text] * 100_000)
    assert stored[0] == text and stored[-1] == "<cut: too large>"


def test_many_distinct_values_are_kept_whole():
    rows = [{"n": number, "pair": (1, 2)} for number in range(60_000)]
    assert output_of(rows) == [{"n": number, "pair": [1, 2]} for number in range(60_000)]


def test_values_are_captured_at_their_moment_and_never_changed(finish):
    messages = [{"role": "user", "api_key": "k"}]

    @acp.tool
    def ask(messages):
        messages.append("during")
        return messages

    acp.update_memory(messages)
    ask(messages).append("after")
    folder = finish()
    masked = {"role": "user", "api_key": "[masked]"}
    assert folder.column("input", "output") == [({"messages": [masked]}, [masked, "during"])]
    assert folder.memory("snap_001") == [masked]
    assert messages == [{"role": "user", "api_key": "k"}, "during", "after"]


def test_empty_memory_is_a_snapshot_like_any_other(finish):
    for memory in (["full"], [], None):
        acp.update_memory(memory)
        acp.tool(int)()
    folder = finish()
    assert [folder.memory(id) for id in folder.column("snapshot_id")] == [["full"], [], None]


def test_nothing_of_a_finished_step_is_held_after_a_flush():
    argument = Point(1, set())
    alive = weakref.ref(argument)
    echo = acp.tool(lambda value: value)
    with acp.session(sinks=[id], tool_logs=False), acp.step("act"):
        echo(argument)
        del argument
        acp.flush()
        tracemalloc.start()
        try:
            for number in range(1000):
                echo(f"{number:01000}")
            echo("x" * 500_000)
            acp.flush(timeout=None)
            echo(None)
            acp.flush(timeout=None)
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert alive() is None and held < 100_000
