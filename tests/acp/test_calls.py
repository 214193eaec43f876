"""Decorated functions behave as they would undecorated, and each call becomes a step."""

import asyncio
import functools
import gc
import inspect
import pickle
import random
import time
import types

import anyio
import pytest

import acp

DECORATORS = [acp.tool, acp.llm_wrapper, acp.boundary, acp.retry_block]


def failing(*errors, then="done"):
    remaining = list(errors)

    def attempt():
        if remaining:
            raise remaining.pop(0)
        return then

    return attempt


@acp.tool
def at_module_level():
    return 1


def test_decorators_work_with_and_without_parentheses(finish):
    def ask():
        return "a"

    decorators = [acp.tool, acp.tool(), acp.tool("named"), acp.tool("positional", 1)]
    decorators += [acp.llm_wrapper, acp.llm_wrapper(), acp.llm_wrapper(name="model")]
    decorators += [acp.boundary, acp.boundary(), acp.boundary("observe", name="look")]
    decorators += [acp.retry_block, acp.retry_block()]
    assert [decorate(ask)() for decorate in decorators] == ["a"] * 12
    assert acp.tool(ask, name="direct")() == "a"
    assert finish().column("phase", "name", "output") == [
        ("tool", "ask", "a"),
        ("tool", "ask", "a"),
        ("tool", "named", "a"),
        ("tool", "positional", "a"),
        ("reason", "ask", {"text": "a"}),
        ("reason", "ask", {"text": "a"}),
        ("reason", "model", {"text": "a"}),
        ("act", "ask", {"result": "a"}),
        ("act", "ask", {"result": "a"}),
        ("observe", "look", {"result": "a"}),
        ("tool", "direct", "a"),
    ]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: acp.tool(retry_policy=-1), "retry_policy"),
        (lambda: acp.tool(retry_policy="2"), "retry_policy"),
        (lambda: acp.tool(3), "name must be text"),
        (lambda: acp.tool()(3), "Only a function"),
        (lambda: acp.retry_block(0), "max_attempts"),
        (lambda: acp.boundary(3), "phase must be text"),
        (lambda: acp.bind("search"), "bind takes the function"),
    ],
)
def test_a_mistaken_decorator_is_refused_at_once(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()


@pytest.mark.parametrize("decorate", DECORATORS)
def test_a_wrapper_keeps_the_name_signature_and_kind(decorate):
    def plain(name: str, /, count: int = 1, *rest, flag=False, **options) -> str:
        """The text."""

    async def coroutine(x): ...

    def generator(x):
        yield

    async def async_generator(x):
        yield

    kinds = [inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction]
    for function in (plain, coroutine, generator, async_generator):
        wrapper = decorate(function)
        assert (wrapper.__name__, wrapper.__doc__) == (function.__name__, function.__doc__)
        assert inspect.signature(wrapper) == inspect.signature(function)
        assert [kind(wrapper) for kind in kinds] == [kind(function) for kind in kinds]
    assert pickle.loads(pickle.dumps(at_module_level)) is at_module_level


def test_arguments_are_recorded_by_name_whatever_they_are_called(finish):
    @acp.tool
    def call(name, /, function=1, *rest, args=2, **kwargs):
        return kwargs

    assert call("a", 3, 4, 5, name="b", self="c", recipe="d") == {
        "name": "b",
        "self": "c",
        "recipe": "d",
    }
    call("z")
    assert finish().column("input") == [
        {
            "name": "a",
            "function": 3,
            "rest": [4, 5],
            "args": 2,
            "kwargs": {"name": "b", "self": "c", "recipe": "d"},
        },
        {"name": "z", "function": 1, "rest": [], "args": 2, "kwargs": {}},
    ]


def test_a_bad_call_raises_the_usual_type_error(finish):
    def add(a, b): ...

    for args, kwargs in (((1,), {}), ((1, 2, 3), {}), ((1, 2), {"a": 3})):
        with pytest.raises(TypeError) as usual:
            add(*args, **kwargs)
        with pytest.raises(TypeError) as recorded:
            acp.tool(add)(*args, **kwargs)
        assert str(recorded.value) == str(usual.value)
    assert finish().column("status", "input") == [
        ("failure", {"a": 1}),
        ("failure", {"a": 1, "b": 2, "*args": [3]}),
        ("failure", {"a": 1, "b": 2, "**kwargs": {"a": 3}}),
    ]


def test_methods_bind_as_usual_and_leave_out_their_object(finish):
    class Database(types.SimpleNamespace):
        @acp.tool()
        def query(self, sql):
            return self.rows

        @acp.tool
        @classmethod
        def connect(cls, url):
            return cls.__name__

        @acp.tool()
        @staticmethod
        def quote(text):
            return f"'{text}'"

    database = Database(rows=3, credentials="hunter2")
    assert database.query("select") == 3
    assert Database.connect("here") == database.connect("here") == "Database"
    assert database.quote("a") == "'a'"
    folder = finish()
    assert folder.column("input") == [{"sql": "select"}, *[{"url": "here"}] * 2, {"text": "a"}]
    assert "hunter2" not in folder.everything()


def test_partials_built_ins_and_callable_objects_can_be_recorded(finish):
    class Doubler:
        def __call__(self, number):
            return number * 2

    assert acp.tool(functools.partial(pow, 2))(3) == 8
    assert acp.tool(max)(1, 2) == 2
    assert acp.tool(Doubler())(4) == 8
    assert finish().column("name", "output") == [("pow", 8), ("max", 2), ("Doubler", 8)]


def test_an_exception_reaches_the_caller_as_itself(finish):
    error = KeyError("id")
    with acp.step("act", name="outer"):
        with pytest.raises(KeyError) as raised, acp.step("act", name="inner") as ctx:
            ctx.set_output("so_far", 1)
            ctx.set_status("success")
            raise error
        at_module_level()
    assert raised.value is error
    folder = finish()
    inner = folder.step("inner")
    assert (inner["status"], inner["output"]) == ("failure", {"so_far": 1})
    assert (inner["error"]["type"], inner["error"]["message"]) == ("KeyError", "'id'")
    assert "in test_an_exception_reaches" in inner["error"]["traceback"]
    assert folder.parents() == {"inner": "outer", "at_module_level": "outer", "outer": None}


def test_an_exception_that_cannot_be_printed_is_still_recorded(finish):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    with pytest.raises(Unprintable):
        acp.tool(failing(Unprintable()))()
    (step,) = finish().steps
    assert step["status"] == "failure" and step["error"]["type"].endswith("Unprintable")


def test_causes_and_groups_are_in_the_traceback_and_the_tool_log(finish):
    @acp.tool
    def fetch():
        raise ExceptionGroup("both", [OSError("disk")]) from ValueError("root cause")

    with pytest.raises(ExceptionGroup):
        fetch()
    folder = finish()
    for text in (
        folder.step("fetch")["error"]["traceback"],
        (folder.path / "tools/fetch_001.log").read_text(),
    ):
        assert "OSError: disk" in text and "ValueError: root cause" in text
        assert "tracebus/recorder" not in text


def test_the_last_failed_attempt_is_the_tool_step(finish):
    last = OSError("second")
    with pytest.raises(OSError) as raised:
        acp.tool(retry_policy=1)(failing(OSError("first"), last))()
    assert raised.value is last and last.__context__ is None
    assert finish().column("phase", "status") == [("retry", "retry"), ("tool", "failure")]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), SystemExit(3)])
def test_what_is_no_exception_is_never_retried(finish, error):
    with pytest.raises(type(error)), acp.step("act"):
        acp.tool(retry_policy=2)(failing(error))()
    assert finish().column("phase", "status") == [("tool", "cancelled"), ("act", "cancelled")]


def test_outside_any_run_functions_just_run_and_still_retry(tmp_path, caplog):
    assert acp.tool(retry_policy=1)(failing(OSError()))() == "done"
    assert acp.retry_block(failing(OSError(), OSError()))() == "done"
    stream = iter("ab")
    assert acp.llm_wrapper(lambda: stream)() is stream
    with acp.step("nonsense") as ctx:
        ctx.set_status("nonsense")
    acp.update_memory([])
    acp.stop()
    assert not list(tmp_path.iterdir()) and not caplog.records


def test_retry_block_records_only_failures(finish):
    with acp.step("act"):
        assert acp.retry_block(max_attempts=3)(failing(OSError("a")))() == "done"
        acp.retry_block(at_module_level)()
    with pytest.raises(OSError, match="c"):
        acp.retry_block(2)(failing(OSError("b"), OSError("c")))()
    assert finish().column("step_id", "parent_id", "phase", "status") == [
        (2, 1, "retry", "retry"),
        (3, 1, "tool", "success"),
        (1, None, "act", "success"),
        (4, None, "retry", "retry"),
        (5, None, "retry", "failure"),
    ]


def test_recording_prints_nothing_and_draws_no_random_number(capfd):
    random.seed(0)
    state = random.getstate()
    with acp.session():
        acp.tool(retry_policy=1)(failing(OSError()))()
        acp.tool(print)("the tool's own")
    assert random.getstate() == state
    assert capfd.readouterr() == ("the tool's own\n", "")


@pytest.mark.anyio
async def test_an_async_tool_covers_its_work_and_pauses_without_blocking(finish):
    attempt, order = failing(OSError()), []

    @acp.tool(retry_policy=2)
    async def fetch():
        order.append("attempt")
        try:
            result = attempt()
        except OSError:
            tasks.start_soon(bystander)
            raise
        await anyio.sleep(0.02)
        return result

    async def bystander():
        order.append("bystander")

    async with anyio.create_task_group() as tasks:
        assert await fetch() == "done"
    assert order == ["attempt", "bystander", "attempt"]
    retry, tool = finish().steps
    assert (retry["status"], tool["output"]) == ("retry", "done")
    assert tool["duration_ms"] >= 19


@pytest.mark.anyio
async def test_a_plain_function_that_returns_a_coroutine_ends_with_it(finish):
    attempt = failing(OSError("once"))

    async def request():
        await anyio.sleep(0)
        at_module_level()
        return attempt()

    pending = acp.tool("ask", retry_policy=1)(lambda: request())()
    assert inspect.iscoroutine(pending) and pending.__name__ == "request"
    assert await pending == "done"
    assert finish().column("step_id", "parent_id", "status", "output") == [
        (2, 1, "success", 1),
        (1, None, "retry", None),
        (4, 3, "success", 1),
        (3, None, "success", "done"),
    ]


def test_a_returned_coroutine_that_is_cancelled_before_it_starts_is_closed(finish):
    async def main():
        task = asyncio.ensure_future(acp.tool(lambda: asyncio.sleep(9))())
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    gc.collect()  # A coroutine left unawaited would warn, and warnings are errors.
    assert finish().column("status") == ["cancelled"]


def test_the_yields_of_any_scheduler_pass_through(finish):
    @types.coroutine
    def trap(request):
        return (yield request)

    @acp.tool
    async def tool():
        return await trap("request")

    async def main():
        async with acp.step("act"):
            return await tool()

    coroutine = main()
    assert coroutine.send(None) == "request"
    with pytest.raises(StopIteration) as stop:
        coroutine.send("answer")
    assert stop.value.value == "answer"
    assert finish().parents() == {"tool": "act", "act": None}


@pytest.mark.anyio
async def test_cancellation_marks_each_step_that_it_unwinds(finish):
    @acp.tool(retry_policy=3)
    async def slow():
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        async with acp.step("act"):
            await slow()
    assert scope.cancelled_caught
    assert finish().column("name", "status") == [("slow", "cancelled"), ("act", "cancelled")]


def test_wait_for_cancels_a_tool(finish):
    slow = acp.tool(retry_policy=1)(asyncio.sleep)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(slow(60), 0.05))
    assert finish().column("status") == ["cancelled"]


@pytest.mark.anyio
async def test_cancellation_between_attempts_ends_the_call_as_cancelled(finish):
    @acp.tool(retry_policy=3)
    async def flaky():
        scope.cancel()
        raise OSError

    with anyio.CancelScope() as scope:
        await flaky()
    assert finish().column("phase", "status") == [("retry", "retry"), ("tool", "cancelled")]


def test_pauses_grow_with_each_attempt(monkeypatch):
    pauses = []
    monkeypatch.setattr("tracebus.recorder._calls.time", types.SimpleNamespace(sleep=pauses.append))
    acp.tool(retry_policy=30)(failing(*[OSError()] * 25))()
    assert pauses[:3] == pytest.approx([0.1, 0.2, 0.3]) and max(pauses) == 2


def test_an_unknown_phase_or_status_is_kept_with_one_warning(finish, caplog):
    for _ in range(2):
        with acp.step("ponder") as ctx:
            ctx.set_status("ok")
        acp.boundary("ponder")(time.time)()
    assert finish().column("phase", "status") == [("ponder", "ok"), ("ponder", "success")] * 2
    assert ["'ponder'" in m for m in caplog.messages] == [True, False]
    assert "success, failure" in caplog.messages[1]


def test_strict_mode_refuses_an_unknown_phase_or_status():
    with acp.session(strict=True):
        with pytest.raises(RuntimeError, match="'ponder' is not a known phase"), acp.step("ponder"):
            pass
        with pytest.raises(ValueError, match="not a known status"), acp.step("act") as ctx:
            ctx.set_status("ok")
