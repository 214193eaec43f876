"""Streams come back chunk by chunk."""

import inspect

import anyio
import pytest

import acp

KEY = "sk-proj-Zq7Xw2Lp9Rt4Vb6Nm1Kc8Hd3Fg5Js0Ya2Ue4Wi6O"


def test_a_generator_gives_its_items_and_its_return_value():
    bodies = []

    @acp.tool
    def rows():
        bodies.append(1)
        yield from [(1, 2), b"three", (4, 5)]
        return {6}

    def agent():
        return (yield from rows())

    with acp.session() as run:
        items = list(agent())
    with acp.replay(run):
        generator = agent()
        assert [next(generator) for _ in items] == items
        with pytest.raises(StopIteration) as stop:
            next(generator)
    assert (stop.value.value, bodies) == ({6}, [1])


@pytest.mark.anyio
@pytest.mark.parametrize("returned", [False, True])
async def test_an_async_stream_fails_where_it_failed(returned):
    async def body():
        yield "a"
        yield "b"
        raise TimeoutError("cut")

    chunks = acp.llm_wrapper("chunks")((lambda: body()) if returned else body)

    async def agent():
        seen, stream = [], chunks()
        assert inspect.isasyncgen(stream)
        with pytest.raises(TimeoutError, match="cut"):
            async for chunk in stream:
                seen.append(chunk)
        return seen

    async with acp.session() as run:
        await agent()
    async with acp.replay(run):
        assert await agent() == ["a", "b"]


@pytest.mark.anyio
async def test_a_stream_that_stalled_stalls_again():
    @acp.tool
    async def slow():
        yield 1
        await anyio.sleep_forever()

    async def agent():
        stream = slow()
        first = await anext(stream)
        with anyio.move_on_after(0.01) as scope:
            await anext(stream)
        return first, scope.cancelled_caught

    async with acp.session() as run:
        await agent()
    async with acp.replay(run):
        assert await agent() == (1, True)


def test_reading_past_where_the_recording_stopped_is_a_divergence():
    letters = acp.tool("letters")(lambda: (letter for letter in "abc"))
    with acp.session() as run:
        next(letters())
    with acp.replay(run):
        assert next(letters()) == "a"
    with pytest.raises(acp.ReplayDivergence, match="after 1 items"), acp.replay(run):
        list(letters())


def test_a_secret_that_came_in_pieces_is_in_no_chunk(caplog):
    text = f"use {KEY} now"
    chunks = [{"choices": [{"delta": {"content": text[n : n + 4]}}]} for n in range(0, 60, 4)]
    ask = acp.llm_wrapper("ask")(lambda: iter(chunks))
    with acp.session() as run:
        list(ask())
    assert "Lp9R" not in (run.path / "steps.jsonl").read_text()
    with acp.replay(run):
        pieces = [chunk["choices"][0]["delta"]["content"] for chunk in ask()]
    assert len(pieces) == len(chunks) and "".join(pieces).replace("[masked]", "") == "use  now"
    assert "holds masked text" in caplog.text


def test_what_is_sent_to_a_generator_must_match():
    @acp.tool
    def doubler():
        yield (yield "ready") * 2

    def agent(number):
        generator = doubler()
        return next(generator), generator.send(number)

    with acp.session() as run:
        agent(1)
    with acp.replay(run):
        assert agent(1) == ("ready", 2)
    with pytest.raises(acp.ReplayDivergence, match=r"1 -> 50"), acp.replay(run):
        agent(50)


def test_a_streams_own_attributes_are_an_error_and_no_default():
    class Stream:
        usage = 12

        def __next__(self):
            raise StopIteration

    ask = acp.llm_wrapper("ask")(Stream)
    with acp.session() as run:
        ask()
    with pytest.raises(acp.ReplayError, match="not its usage"), acp.replay(run):
        stream = ask()
        assert isinstance(stream, Stream) and not hasattr(stream, "other")
        getattr(stream, "usage", None)
