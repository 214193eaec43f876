"""Generators and stream objects stay lazy, and their step ends with them."""

import asyncio
import collections.abc
import contextlib
import gc
import inspect
import io
from unittest.mock import MagicMock

import anyio
import pytest
from recorded import only_folder, run_program

import acp
from tracebus.recorder import _stream_log


@acp.tool
def note(text):
    return text


def test_a_generator_stays_lazy_and_passes_everything_through(finish):
    log = []

    @acp.tool
    def conversation():
        log.append((yield "a"))
        try:
            yield "b"
        except KeyError:
            yield "caught"
        return "result"

    generator = conversation()
    assert inspect.isgenerator(generator) and next(generator) == "a" and log == []
    assert generator.send("sent") == "b" and log == ["sent"]
    assert generator.throw(KeyError()) == "caught"
    with pytest.raises(StopIteration) as stop:
        next(generator)
    assert stop.value.value == "result"
    assert finish().column("status", "output") == [
        ("success", {"items": ["a", "b", "caught"], "result": "result"})
    ]


@pytest.mark.anyio
async def test_an_async_generator_passes_everything_through(finish):
    @acp.tool
    async def conversation():
        try:
            yield (yield "a")
        except KeyError:
            await anyio.sleep(0)
            yield "caught"

    generator = conversation()
    assert await anext(generator) == "a"
    assert await generator.asend("echo") == "echo"
    assert await generator.athrow(KeyError()) == "caught"
    assert await anext(generator, "over") == "over"
    assert finish().column("status", "output") == [("success", {"items": ["a", "echo", "caught"]})]


def test_a_context_manager_can_be_built_on_a_recorded_generator(finish):
    @contextlib.contextmanager
    @acp.tool(retry_policy=1)
    def connection():
        yield "open"

    with pytest.raises(KeyError), connection():
        raise KeyError
    assert finish().column("status") == ["failure"]


@pytest.mark.parametrize("returned", [False, True], ids=["generator function", "returned"])
@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_a_stream_left_early_cleans_up_at_once_and_is_no_failure(finish, returned, closed):
    cleaned = []

    def lines():
        try:
            yield from "abc"
        finally:
            cleaned.append(True)

    stream = acp.tool(lambda: lines())() if returned else acp.tool(lines)()
    assert inspect.isgenerator(stream) and next(stream) == "a"
    if closed:
        stream.close()
    else:
        del stream
    assert cleaned
    assert finish().column("status", "output", "metadata") == [
        ("success", {"items": ["a"]}, {"closed_early": True})
    ]


@pytest.mark.anyio
async def test_an_async_stream_closed_early_cleans_up_under_its_step(finish):
    @acp.tool
    async def lines():
        try:
            yield "a"
            yield "b"
        finally:
            await anyio.sleep(0)
            note("cleaning")

    async with contextlib.aclosing(lines()) as stream:
        async for _ in stream:
            break
    folder = finish()
    assert folder.column("status", "output")[1] == ("success", {"items": ["a"]})
    assert folder.parents() == {"note": "lines", "lines": None}


def test_an_async_generator_left_to_the_loop_is_closed_once(finish, caplog):
    @acp.tool
    async def lines():
        try:
            yield "a"
        finally:
            await asyncio.sleep(0.01)

    async def main():
        stream = lines()
        await anext(stream)
        return stream

    asyncio.run(main())
    assert finish().column("status", "output") == [("success", {"items": ["a"]})]
    assert not caplog.records


def test_a_stream_is_retried_only_until_it_has_delivered(finish):
    attempts = []

    @acp.tool(retry_policy=5)
    def chunks():
        attempts.append(1)
        if len(attempts) > 1:
            yield from (1, 2, 3)
        raise TimeoutError("cut")

    seen = []
    with pytest.raises(TimeoutError):
        seen.extend(chunks())
    assert seen == [1, 2, 3]
    folder = finish()
    assert folder.column("phase", "status", "output") == [
        ("retry", "retry", {"items": []}),
        ("tool", "failure", {"items": [1, 2, 3]}),
    ]
    assert folder.steps[1]["error"]["message"] == "cut"


@pytest.mark.anyio
async def test_an_async_stream_is_retried_only_until_it_has_delivered(finish):
    attempts, seen = [], []

    @acp.tool(retry_policy=5)
    async def chunks():
        attempts.append(1)
        if len(attempts) > 1:
            yield 1
        raise TimeoutError

    with pytest.raises(TimeoutError):
        async for chunk in chunks():
            seen.append(chunk)
    assert seen == [1]
    assert finish().column("status") == ["retry", "failure"]


def test_items_are_captured_as_they_are_delivered(finish):
    @acp.tool
    def growing():
        state = []
        for number in range(2):
            state.append(number)
            yield state

    list(growing())
    assert finish().column("output") == [{"items": [[0], [0, 1]]}]


def test_an_endless_stream_is_cut_with_a_marker(finish, monkeypatch):
    monkeypatch.setattr(_stream_log, "MAX_STREAM_BYTES", 150)
    assert sum(acp.tool(lambda: (n for n in range(10)))()) == 45
    assert finish().column("output") == [{"items": [0, 1, "<cut: too large>"], "items_cut": 8}]


def test_a_generators_steps_are_its_children_and_its_consumers_are_not(finish):
    @acp.tool
    def produce():
        with acp.step("observe"):
            yield 1
            acp.tool("inside")(int)()
        yield 2

    with acp.step("act"):
        for _ in produce():
            note("between")
    folder = finish()
    assert folder.parents() == {
        "note": "act",
        "inside": "observe",
        "observe": "produce",
        "produce": "act",
        "act": None,
    }
    assert [s["parent_id"] for s in folder.steps if s["name"] == "note"] == [1, 1]


@pytest.mark.anyio
async def test_another_task_can_finish_a_generator(finish):
    @acp.tool
    async def produce():
        async with acp.step("observe"):
            yield 1
            acp.tool("inside")(int)()
        acp.tool("after")(int)()

    async def rest():
        with acp.step("act", name="other task"):
            assert [item async for item in stream] == []
            note("consumer")

    stream = produce()
    await anext(stream)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(rest)
    assert finish().parents() == {
        "inside": "observe",
        "observe": "produce",
        "after": "produce",
        "produce": None,
        "note": "other task",
        "other task": None,
    }


def test_a_step_left_open_by_an_undecorated_generator_does_not_outlast_its_block(finish):
    def plain():
        with acp.step("observe"):
            yield

    generator = plain()
    with acp.step("act", name="first"):
        next(generator)
    with acp.step("act", name="second"):
        generator.close()
        note("x")
    assert finish().parents() == {
        "first": None,
        "observe": "first",
        "note": "second",
        "second": None,
    }


class Stream:
    status = 200
    closed = False

    def __init__(self, *chunks):
        self.chunks = iter(chunks)

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.chunks)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.closed = True


def test_a_stream_object_keeps_its_type_attributes_and_with(finish):
    original = Stream("Hel", "lo", "!")
    stream = acp.llm_wrapper(lambda: original)()
    assert isinstance(stream, Stream) and stream.status == 200 and repr(stream) == repr(original)
    assert not isinstance(stream, collections.abc.AsyncIterable) and not hasattr(stream, "close")
    stream.status = 201
    with stream as entered:
        assert [next(entered), next(entered)] == ["Hel", "lo"]
    assert original.closed and original.status == 201
    assert finish().column("status", "output") == [("success", {"text": "Hello"})]


def test_chunks_of_an_unknown_shape_are_kept_as_items(finish):
    chunks = [{"token": 1}, {"token": 2}]
    assert list(acp.llm_wrapper(lambda: iter(chunks))()) == chunks
    assert finish().column("output") == [{"text": "", "items": chunks}]


def test_a_tool_hands_on_files_and_a_wrapper_hands_on_mocks_untouched(finish):
    file, mock = io.StringIO("text"), MagicMock()
    assert acp.tool(lambda: file)() is file and file.tell() == 0
    assert acp.llm_wrapper(lambda: mock)() is mock
    assert finish().column("output") == [
        "<_io.StringIO>",
        {"response": "<unittest.mock.MagicMock>"},
    ]


def test_a_stream_that_is_never_read_still_gives_a_step(finish):
    acp.llm_wrapper(lambda: Stream("a"))()
    gc.collect()
    assert finish().column("output") == [{"text": ""}]


def test_a_stream_can_be_read_after_its_session():
    with acp.session():
        stream = acp.llm_wrapper(lambda: Stream("late", "ly"))()
    assert "".join(stream) == "lately"
    acp.flush()
    folder = only_folder()
    assert folder.column("output") == [{"text": "lately"}]
    assert (folder.meta["status"], folder.meta["step_count"]) == ("success", 1)


def test_a_stream_that_is_open_at_exit_keeps_its_items():
    done = run_program("""
        import acp
        acp.init()
        stream = acp.tool(lambda: (letter for letter in "abc"))()
        next(stream)
    """)
    assert only_folder().column("status", "output") == [("cancelled", {"items": ["a"]})]
    assert done.stderr == ""


def test_an_iterator_that_sets_itself_up_when_iterated_still_does(finish):
    class Lazy:
        def __iter__(self):
            self.chunks = iter("ab")
            return self

        def __next__(self):
            return next(self.chunks)

    assert list(acp.llm_wrapper(Lazy)()) == ["a", "b"]
    assert finish().column("output") == [{"text": "ab"}]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("reads_on", "status", "text"), [(True, "success", "ab"), (False, "cancelled", "a")]
)
async def test_a_stream_object_can_be_read_on_after_a_timeout(finish, reads_on, status, text):
    send, receive = anyio.create_memory_object_stream(2)
    with send, acp.llm_wrapper(lambda: receive)() as stream:
        send.send_nowait("a")
        assert await anext(stream) == "a"
        with anyio.move_on_after(0.001):
            await anext(stream)
        if reads_on:
            send.send_nowait("b")
            assert await anext(stream) == "b"
    assert finish().column("status", "output") == [(status, {"text": text})]
