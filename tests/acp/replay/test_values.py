"""Results and failures come back as what they were, or not at all."""

import collections
import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import json
import math
import pathlib
import sys
import textwrap
import threading
import types
import typing
import uuid
import zoneinfo

import msgspec
import pydantic
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from recorded import only_folder, run_command, run_program

import acp

KEY = "sk-proj-Zq7Xw2Lp9Rt4Vb6Nm1Kc8Hd3Fg5Js0Ya2Ue4Wi6O"


def record(body, **options):
    with acp.session() as run:
        try:
            acp.tool("call", **options)(body)()
        except BaseException as error:
            return run, error
    return run, None


@acp.tool("call")
def never_run():
    raise AssertionError("the body ran")


def replayed(value):
    run, _ = record(lambda: value)
    with acp.replay(run):
        return never_run()


class Colour(enum.Enum):
    RED = (1, 0, 0)


class Flags(enum.IntFlag):
    A = 1
    B = 2


class Pair(typing.NamedTuple):
    left: int
    right: tuple


class Text(str):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: float
    on: datetime.date


@dataclasses.dataclass
class Order:
    lines: list

    def __post_init__(self):
        self.total = sum(self.lines)


class Row(msgspec.Struct):
    cells: tuple


T = typing.TypeVar("T")


class Page(pydantic.BaseModel, typing.Generic[T], extra="allow"):
    items: list[T]
    next_page: str | None = pydantic.Field(None, alias="nextPage")
    size: int = 10


class Numbers(pydantic.RootModel[tuple]):
    pass


PARIS = zoneinfo.ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    "value",
    [
        None,
        {"result": [1, 2.0, True, "é"]},
        (1, [2, (3,)], {"a": {4}}, frozenset([(5, 6)])),
        [b"\x00\xff", bytearray(b"ab"), 10**30, math.inf, range(1, 9, 2)],
        {1: "a", "1": ("b",), (2, 3): None, Colour.RED: b"", None: 0},
        [datetime.date(2026, 1, 2), datetime.time(3, 4), datetime.timedelta(-1, 2, 3)],
        [
            datetime.datetime(2026, 1, 2),
            datetime.datetime(2026, 10, 25, 2, 30, 0, 0, PARIS, fold=1),
        ],
        [decimal.Decimal("1.50"), fractions.Fraction(1, 3), uuid.UUID(int=7), pathlib.Path("a/b")],
        [Colour.RED, Flags.A | Flags.B, Pair(1, (2,)), Text("t")],
        [collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.deque([1], 3)],
        collections.defaultdict(list, a=[1]),
        [types.SimpleNamespace(a=(1,)), types.MappingProxyType({"a": 1})],
        [Point(1.0, datetime.date(2026, 1, 2)), Row((1,))],
        Page(items=[Point(1.0, datetime.date.min)], nextPage="2", more=(1,)),
        [Numbers((1,)), pydantic.HttpUrl("http://a.example/")],
        [KeyError("id"), "text"],
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_value_comes_back_as_its_own_types(value):
    assert repr(replayed(value)) == repr(value)


def test_what_repr_does_not_show_comes_back_too():
    page = Page[int](items=[1])
    text, order, made, number = replayed([Text("t"), Order([1, 2]), page, -(10**5000)])
    assert (type(text), order.total, number) == (Text, 3, -(10**5000))
    assert made == page and made.model_dump(exclude_unset=True) == {"items": [1]}
    assert math.isnan(replayed(math.nan))


def test_a_class_defined_in_a_function_is_found():
    @dataclasses.dataclass
    class Local:
        n: int

    assert replayed(Local(1)) == Local(1)


def test_large_values_come_back_whole():
    value = {"page": "é" * 2**21, "image": b"\x01" * 2**21, "rows": [(n,) for n in range(40_000)]}
    assert replayed(value) == value


leaves = st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
leaves |= st.dates() | st.timedeltas() | st.uuids()


@settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
@given(
    st.recursive(
        leaves,
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(leaves, inner),
        max_leaves=15,
    )
)
def test_any_nesting_of_standard_types_comes_back(value):
    assert repr(replayed(value)) == repr(value)


class Hiding(pydantic.BaseModel):
    token: str = pydantic.Field("", exclude=True)


class Redacting(pydantic.BaseModel):
    card: str

    @pydantic.field_serializer("card")
    def last_digits(self, card):
        return card[-4:]


class Stateful(pydantic.BaseModel):
    _cursor: int = 0

    def model_post_init(self, _):
        self._cursor = 5


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "why"),
    [
        ({"lock": [threading.Lock()]}, r"at \['lock'\]\[0\], only a stand-in for <_thread.lock>"),
        (iter([1]), "only a stand-in"),
        (cyclic(), "refers to itself"),
        ("\ud83d", "surrogate"),
        (Hiding(token="t"), "hidden field Hiding.token"),
        (Redacting(card="12345"), "dumps of itself"),
        (Stateful(), "Stateful._cursor"),
        (collections.defaultdict(lambda: 1), "factory"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_was_not_captured_is_an_error_even_if_caught(value, why):
    run, _ = record(lambda: value)
    with (
        pytest.raises(acp.ReplayError, match=f"not captured faithfully.*{why}"),
        acp.replay(run),
        pytest.raises(acp.ReplayError),
    ):
        never_run()


def test_a_result_that_was_left_out_is_an_error_and_can_be_given():
    run, _ = record(lambda: "private", capture_output=False)
    with pytest.raises(acp.ReplayError, match="capture_output=False"), acp.replay(run):
        never_run()
    with acp.replay(run, overrides={1: "given"}):
        assert never_run() == "given"


def edit_notes(run, change):
    line = json.loads((run.path / "steps.jsonl").read_text())
    change(line)
    (run.path / "steps.jsonl").write_text(json.dumps(line))


@pytest.mark.parametrize(
    ("shape", "why"),
    [
        ({"is": "dataclass", "class": "this:Zen"}, "is not loaded"),
        ({"is": "text", "class": "subprocess:Popen"}, "cannot be made from text"),
        ({"is": "text", "class": "os:system"}, "is not loaded"),
        ({"is": "enum", "class": "subprocess:Popen"}, "no longer the kind"),
        ({"is": "number", "class": "subprocess:Popen"}, "no longer the kind"),
        ({"is": "dataclass", "class": "subprocess:Popen"}, "dataclass"),
        ({"is": "pickle"}, "Upgrade tracebus"),
    ],
)
def test_a_trace_neither_imports_nor_calls_what_it_names(shape, why):
    run, _ = record(lambda: "no-such-program")
    edit_notes(run, lambda line: line["replay"].update(shape=shape))
    with pytest.raises(acp.ReplayError, match=why), acp.replay(run):
        never_run()
    assert "this" not in sys.modules


def test_a_class_whose_fields_have_changed_is_an_error():
    run, _ = record(lambda: Order([1]))
    edit_notes(run, lambda line: line.update(output={"items": [1]}))
    with pytest.raises(acp.ReplayError, match="have changed since: items, lines"), acp.replay(run):
        never_run()


@pytest.mark.parametrize("value", [f"use {KEY}", {"password": "x"}, KEY.encode(), {KEY: (1,)}])
def test_masked_text_comes_back_masked_with_a_warning_but_never_goes_live(value, caplog):
    with acp.session() as run:
        acp.tool("call")(lambda: value)()
        acp.tool(int)()
    with acp.replay(run):
        assert "[masked]" in repr(never_run())
    assert "holds masked text" in caplog.text
    assert KEY not in (run.path / "steps.jsonl").read_text()
    for options in ({"on_miss": "live"}, {"live_from": 2}):
        with pytest.raises(acp.ReplayError, match="could reach a live"), acp.replay(run, **options):
            never_run()


def test_text_that_only_reads_masked_is_no_problem(caplog):
    run, _ = record(lambda: "[masked]")
    with acp.replay(run, on_miss="live"):
        assert never_run() == "[masked]"
    assert not caplog.records


class Refused(Exception):
    def __init__(self, *, status, connection):
        super().__init__(f"refused with {status}")
        self.status, self.connection, self._attempt = status, connection, 2
        self.__cause__ = KeyError(1)


def raising(error):
    def body():
        raise error

    return body


@pytest.mark.parametrize(
    "body",
    [
        lambda: {}["id"],
        lambda: open("missing.txt").close(),
        lambda: b"\xff".decode(),
        lambda: json.loads("{"),
        lambda: Page(items=3),
        lambda: sys.exit(3),
        raising(ValueError(threading.Lock())),
        raising(ExceptionGroup("both", [OSError(2, "gone"), KeyError(1)])),
    ],
)
def test_a_failure_comes_back_as_the_same_exception(body):
    run, original = record(body)
    with acp.replay(run), pytest.raises(BaseException) as raised:
        never_run()
    assert (type(raised.value), str(raised.value)) == (type(original), str(original))
    for name in ("errno", "filename", "pos", "code"):
        assert getattr(raised.value, name, None) == getattr(original, name, None)


def test_an_exceptions_attributes_come_back_or_refuse_to_be_used():
    run, _ = record(raising(Refused(status=429, connection=threading.Lock())))
    with pytest.raises(acp.ReplayError, match=r"Refused\.connection was not"), acp.replay(run):
        with pytest.raises(Refused, match="refused with 429") as raised:
            never_run()
        error = raised.value
        assert (error.status, error._attempt, repr(error.__cause__)) == (429, 2, "KeyError(1)")
        with contextlib.suppress(Exception):
            error.connection.locked()


def test_a_scripts_class_is_found_when_the_script_is_imported_beside_a_namesake():
    source = """
        import dataclasses, acp
        @dataclasses.dataclass
        class Order:
            n: int
        fetch = acp.tool("fetch")(lambda: Order(1))
        if __name__ == "__main__":
            with acp.session():
                fetch()
    """
    pathlib.Path("package").mkdir()
    pathlib.Path("package/shop.py").write_text(textwrap.dedent(source))
    run_command([sys.executable, "package/shop.py"])
    replaying = f"""
        import acp
        from package import shop
        class Order: ...
        with acp.replay({only_folder().path.name!r}):
            assert shop.fetch() == shop.Order(1)
    """
    run_program(replaying)
