"""How Python functions are called, on every engine."""

import asyncio
import contextvars
import dataclasses
import datetime
import enum
import functools
import threading
import time
from typing import Annotated, Any, NewType, TypedDict, TypeVar

import anyio
import anyio.lowlevel
import pydantic
import pytest
from bundles import call, each, node, write_bundle

from agent_runtime import RunError

every_engine = pytest.mark.parametrize("engine", ["in-process", "go", "isolated"], indirect=True)


@dataclasses.dataclass
class Point:
    x: int


class Order(pydantic.BaseModel):
    quantity: int


class Size(enum.Enum):
    LARGE = "large"


class Partial(TypedDict):
    a: int


CONVERSIONS = [
    (int, 10, 10),
    (int, "ten", "ten"),
    (int, 2.5, "2.5"),
    (float, 2, 2.0),
    (float, 1e-7, 1e-7),
    (bool, False, False),
    (bool, "maybe", "maybe"),
    (str, 10, "10"),
    (Any, 10, "10"),
    (list, [1, "é"], [1, "é"]),
    (list, "plain", "plain"),
    (dict, {"a": None}, {"a": None}),
    (list[Point], [{"x": 1}], [Point(1)]),
    (Point, {"y": 1}, '{"y":1}'),
    (Order, {"quantity": 3}, Order(quantity=3)),
    (Order, {"quantity": "many"}, '{"quantity":"many"}'),
    (Point | Order, {"quantity": 3}, Order(quantity=3)),
    (Partial, {"a": 1, "b": 2}, {"a": 1, "b": 2}),
    (int | None, None, None),
    (int | None, 3, 3),
    (int | str, 3, "3"),
    (Annotated[int, "a count"], 3, 3),
    ("int", 3, 3),
    ("NotDefined", 3, "3"),
    (Size, "large", Size.LARGE),
    (datetime.date, "2026-01-02", datetime.date(2026, 1, 2)),
    (threading.Thread, 3, "3"),
]


def test_text_is_converted_to_the_annotation(runtime):
    received, nodes, inputs = [], {}, {}
    for number, (annotation, sent, _) in enumerate(CONVERSIONS):

        def tool(value, untyped):
            received.append((value, untyped))
            return {}

        tool.__annotations__ = {"value": annotation}
        name = f"t{number}"
        runtime.tool(name)(tool)
        nodes[name], inputs[name] = call(name, value=f"$.inputs.{name}", untyped="$.inputs.n"), sent

    runtime.run(write_bundle(nodes, list(nodes)), {**inputs, "n": 1})

    assert repr(received) == repr([(expected, "1") for _, _, expected in CONVERSIONS])


class OutOfStock(Exception):
    pass


@every_engine
def test_a_tools_exception_is_the_cause_and_its_text_is_whole(runtime):
    raised = OutOfStock('épuisé <"a">\n' * 40 + "end")

    @runtime.tool("shop")
    def shop():
        raise raised

    trace = []
    with pytest.raises(RunError) as caught:
        runtime.run(write_bundle({"order": call("shop", "retry:1")}), on_event=trace.append)

    assert caught.value.__cause__ is raised
    for message in [str(caught.value), *(event.error for event in trace if event.error)]:
        assert message.endswith(str(raised))
        assert "127.0.0.1" not in message


@every_engine
def test_a_model_sees_a_tools_error_but_not_the_callback(runtime, model_server):
    @runtime.tool("shop")
    def shop(sku: str):
        """Order one."""
        raise OutOfStock("none left")

    ask = node("prompt", model="openai/m", user="Buy.", tools=["shop@v1"])
    use = {"id": "c1", "name": "shop__v1", "args": {"sku": "A"}}
    model_server.play([{"tool_calls": [use]}, {"text": "Sorry."}])
    trace = []
    runtime.run(write_bundle({"ask": ask}), on_event=trace.append)

    result = model_server.requests[1][2]["messages"][-1]["content"]
    assert result in ("none left", '{"error":"none left"}')
    assert [(e.event, e.error) for e in trace if e.error] == [("tool_error", "none left")]
    if trace[0].span_id:  # Only our engine describes tools.
        assert model_server.requests[0][2]["tools"][0]["function"]["description"] == "Order one."


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"when": [datetime.date.min]}, r"date is not JSON serializable at 'when\.0'"),
        ({"ratio": float("nan")}, "nan is not a JSON number at 'ratio'"),
        (None, "must return a dict, not NoneType"),
    ],
)
def test_a_result_that_is_not_json_says_where(runtime, result, message):
    runtime.tool("odd")(lambda: result)
    with pytest.raises(RunError, match=message):
        runtime.run(write_bundle({"a": call("odd")}))


def test_any_name_can_be_a_tool(runtime):
    runtime.tool("prix d'été/50% ?#")(lambda: {"ok": True})
    assert runtime.run(write_bundle({"a": call("prix d'été/50% ?#")})) == {"result": {"ok": True}}


def test_every_kind_of_async_callable_is_awaited(runtime):
    async def answer(number):
        return {"n": number}

    class Callable:
        async def __call__(self):
            return {"n": 1}

    tools = {"a": Callable(), "b": functools.partial(answer, 2), "c": lambda: answer(3)}
    for name, tool in tools.items():
        runtime.tool(name)(tool)
    bundle = write_bundle({name: call(name) for name in tools}, list(tools))

    assert runtime.run(bundle, stop_after="c") == {"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 3}}


def test_async_tools_share_one_loop_across_runs(runtime):
    loops = []

    @runtime.tool("note")
    async def note():
        loops.append(asyncio.get_running_loop())
        return {}

    bundle = write_bundle({"a": call("note"), "b": call("note")}, ["a", "b"])
    runtime.run(bundle)
    runtime.run(bundle)

    assert len(loops) == 4 and len(set(loops)) == 1 and not loops[0].is_closed()


@pytest.mark.anyio
async def test_tools_run_in_the_callers_context_and_async_ones_on_its_loop(runtime):
    user, seen = contextvars.ContextVar("user"), {}

    @runtime.tool("plain")
    def plain():
        seen["plain"] = user.get(), threading.current_thread() is threading.main_thread()
        return anyio.run(anyio.sleep, 0) or {}  # Its thread has no loop.

    @runtime.tool("awaited")
    async def awaited():
        seen["awaited"] = user.get(), anyio.lowlevel.current_token()
        return {}

    user.set("u1")
    await runtime.arun(write_bundle({"a": call("plain"), "b": call("awaited")}, ["a", "b"]))

    assert seen == {"plain": ("u1", False), "awaited": ("u1", anyio.lowlevel.current_token())}


@pytest.mark.anyio
async def test_a_thousand_async_calls_are_in_flight_at_once(bundled):
    everyone, arrived = anyio.Event(), []

    @bundled.tool("meet")
    async def meet(value: int):
        arrived.append(value)
        if len(arrived) == 1000:
            everyone.set()
        await everyone.wait()
        return {"value": value}

    nodes = {"all": each("one", concurrency="unlimited"), "one": call("meet", value="$.item")}
    output = await bundled.arun(write_bundle(nodes), {"items": list(range(1000))}, timeout=60)

    assert output["result"]["items"] == [{"value": number} for number in range(1000)]
    assert arrived == list(range(1000))


def test_three_hundred_plain_calls_are_in_flight_at_once(runtime):
    everyone = threading.Barrier(300)
    runtime.tool("meet")(lambda: {"place": everyone.wait(25)})
    nodes = {"all": each("one", concurrency=300), "one": call("meet")}

    output = runtime.run(write_bundle(nodes), {"items": [0] * 300})

    assert len({item["place"] for item in output["result"]["items"]}) == 300


def test_nothing_that_a_tool_or_callback_changes_reaches_the_flow(runtime):
    kept = {"list": [1]}

    @runtime.tool("grow")
    def grow(items):
        items.append("more")
        kept["list"].append(2)
        return {"items": items}

    def vandal(event):
        event.output.clear()
        event.args.clear()

    runtime.tool("give")(lambda: kept)
    nodes = {"a": call("give"), "b": node("tool_call", tool="grow@v1", args={"items": []})}
    bundle = write_bundle(nodes, ["a", "b"])
    time.sleep(0.03)  # So that the second run uses the bundle as the first loaded it.

    first = runtime.run(bundle, on_event=vandal, stop_after="b")
    assert first == {"a": {"list": [1]}, "b": {"items": ["more"]}}
    assert runtime.run(bundle) == {"result": {"items": ["more"]}}


def test_a_tool_whose_await_is_cancelled_fails_its_node(runtime):
    @runtime.tool("gone")
    async def gone():
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    bundle = write_bundle({"all": each("one", concurrency=2), "one": call("gone")})
    with pytest.raises(RunError, match="cancelled"):
        runtime.run(bundle, {"items": [1, 2]})


def test_system_exit_in_a_tool_is_not_skipped(runtime):
    @runtime.tool("leave")
    def leave():
        raise SystemExit(3)

    bundle = write_bundle({"all": each("one", concurrency=2), "one": call("leave", "skip")})
    with pytest.raises(SystemExit, match="3"):
        runtime.run(bundle, {"items": [1]})
    assert runtime.run(bundle, {"items": []}) == {"result": {"items": []}}


def test_timeout_seconds_limits_a_call(bundled):
    bundled.tool("hang")(anyio.sleep_forever)
    files = {"tools/hang/v1/signature.json": {"timeout_seconds": 1}}
    with pytest.raises(RunError, match=r"hang@v1.*timeout_seconds \(1\)"):
        bundled.run(write_bundle({"a": call("hang")}, files=files))


def test_a_call_has_no_time_limit_otherwise(bundled):
    import trio.testing

    @bundled.tool("slow")
    async def slow():
        await anyio.sleep(3600)
        return {"done": True}

    async def main():
        def speed_up(event):
            if event.event == "tool_start":
                clock.autojump_threshold = 0

        return await bundled.arun(write_bundle({"a": call("slow")}), on_event=speed_up)

    clock = trio.testing.MockClock()
    assert trio.run(main, clock=clock) == {"result": {"done": True}}


def test_the_decorator_needs_a_name(bundled):
    with pytest.raises(TypeError, match="needs a name"):
        bundled.tool(print)


class Unprintable(Exception):
    def __str__(self):
        return self.never_set


@pytest.mark.parametrize("kind", [StopIteration, Unprintable])
def test_an_awkward_exception_is_the_cause_too(runtime, kind):
    @runtime.tool("fail")
    def fail():
        raise kind

    with pytest.raises(RunError, match=f": {kind.__name__}$") as caught:
        runtime.run(write_bundle({"a": call("fail")}))
    assert type(caught.value.__cause__) is kind


def test_a_name_that_no_command_line_can_carry_harms_no_other_tool(runtime):
    runtime.tool("a=b")(dict)
    assert runtime.run(write_bundle({"a": call("echo")})) == {"result": {}}


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (bool | int, "1", 1),
        (list[int] | list[str], '["1"]', ["1"]),
        (NewType("Title", str), '"Dune"', '"Dune"'),
        (NewType("Count", int), "3", 3),
        (TypeVar("T"), "10", "10"),
        (bytes, "aGk=", b"hi"),
    ],
)
def test_conversion_changes_no_more_than_it_must(bundled, annotation, text, expected):
    @bundled.tool("take")
    def take(value: annotation):
        return {"seen": repr(value)}

    output = bundled.run(write_bundle({"a": call("take", value="$.inputs.v")}), {"v": text})
    assert output == {"result": {"seen": repr(expected)}}
