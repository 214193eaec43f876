"""Which recorded call answers a live one, what happens if none does, and forks."""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from recorded import Folder, folders

import acp
import tracebus
from tracebus.analysis import diff_runs

ran = []


@pytest.fixture(autouse=True)
def forget_what_ran():
    ran.clear()


@acp.tool
def draw(label, **options):
    ran.append(label)
    return f"{label}-{len(ran)}"


@acp.tool
async def fetch(label, seconds=0):
    ran.append(label)
    await anyio.sleep(seconds)
    return label


def record(agent, **options):
    with acp.session(**options) as run:
        result = agent()
    ran.clear()
    return run, result


def same(first, second):
    return diff_runs(tracebus.load_run(first.path), tracebus.load_run(second.path)).same


def test_equal_calls_match_in_order_and_others_in_any():
    run, _ = record(lambda: [draw("a"), draw("b", x=1, y=2), draw("a")])
    with acp.replay(run) as replay:
        assert [draw(label="b", y=2, x=1), draw("a"), draw("a")] == ["b-2", "a-1", "a-3"]
    assert ran == [] and replay.unused == []


def test_a_replay_is_a_run_that_names_its_origin_and_can_be_replayed():
    run, result = record(lambda: draw("a"), agent_version="v7")
    for origin in (run.id[4:9], run.path, tracebus.load_run(run.path)):
        with acp.replay(origin) as replay:
            draw("a")
    meta = Folder(replay.path).meta
    assert (meta["run_id"], meta["status"], meta["agent_version"]) == (replay.id, "success", "v7")
    assert meta["metadata"] == {"replay_of": run.id} and same(run, replay)
    with acp.replay(replay):
        assert draw("a") == result


def test_a_step_brings_its_children_retries_and_snapshots_without_pauses(monkeypatch):
    failures = [OSError("once")]

    @acp.tool(retry_policy=2)
    def research(topic):
        draw("inner")
        if failures:
            raise failures.pop()
        with acp.step("memory"):
            acp.update_memory({"topic": topic})
        draw("later")
        return "report"

    def agent():
        return [research("cats"), draw("inner")]

    run, result = record(agent)
    monkeypatch.setattr("tracebus.recorder._calls.Attempts.pause", pytest.fail)
    with acp.replay(run) as replay:
        assert agent() == result == ["report", "inner-4"]
    assert ran == [] and same(run, replay)
    original, copy = Folder(run.path), Folder(replay.path)
    keys = ("step_id", "parent_id", "phase", "status", "input", "output", "snapshot_id", "error")
    assert copy.column(*keys) == original.column(*keys)
    assert copy.memory("snap_001") == {"topic": "cats"}
    assert [m["replayed_from"] for m in copy.column("metadata")] == original.column("step_id")


def test_live_arguments_are_masked_before_matching():
    for masking in (True, False):
        run, _ = record(lambda: draw("a", api_key="one"), masking=masking)
        with acp.replay(run):
            assert draw("a", api_key="another") == "a-1"


def test_arguments_that_were_left_out_match_by_order():
    private = acp.tool("private", capture_input=False)(str.upper)
    run, _ = record(lambda: [private("a"), private("b")])
    with acp.replay(run) as replay:
        assert [private("x"), private("y")] == ["A", "B"]
    assert Folder(replay.path).column("input") == ["[not recorded]"] * 2


def test_ignore_leaves_volatile_arguments_out():
    run, _ = record(lambda: draw("a", now=1, rows=[{"id": 1, "n": 2}]))
    with acp.replay(run, ignore=["now", "rows.id"]):
        assert draw("a", now=2, rows=[{"id": 9, "n": 2}]) == "a-1"
    with pytest.raises(acp.ReplayDivergence, match="now"), acp.replay(run, ignore="rows"):
        draw("a", now=2, rows=[])


@pytest.mark.parametrize(
    ("agent", "explanation"),
    [
        (lambda: draw("please be very brief today"), r"step 2 \(draw\).*\n.*label.*kind.*brief"),
        (lambda: [draw("other"), draw("other")], "this is one more"),
        (lambda: acp.tool("drew")(ran.append)(1), "nearest names are draw"),
    ],
)
def test_a_divergence_shows_the_nearest_call_and_runs_nothing(agent, explanation):
    run, _ = record(lambda: [draw("other"), draw("please be very kind today")])
    with pytest.raises(acp.ReplayDivergence, match=explanation), acp.replay(run) as replay:
        agent()
    assert ran == [] and Folder(replay.path).meta["status"] == "failure"


def test_a_divergence_survives_retries_and_the_agents_own_handlers():
    attempts = []

    @acp.retry_block(5)
    def careful():
        attempts.append(1)
        draw("new")

    run, _ = record(lambda: None)
    with pytest.raises(acp.ReplayDivergence) as raised, acp.replay(run):
        with contextlib.suppress(Exception):
            careful()
        raise KeyError("a later consequence")
    assert attempts == [1] and isinstance(raised.value.__context__, KeyError)
    with pytest.raises(acp.ReplayDivergence), acp.replay(run), contextlib.suppress(Exception):
        draw("new")


def test_unused_calls_are_reported(caplog):
    run, _ = record(lambda: [draw("a"), draw("b")])
    with acp.replay(run) as replay:
        draw("a")
    assert [step.input["label"] for step in replay.unused] == ["b"]
    assert caplog.messages == ["The agent did not make 1 of the recorded calls: #2 draw."]


@pytest.mark.parametrize("opens", ["init", "session"])
def test_replay_survives_the_agents_own_run(opens):
    def agent():
        with acp.session("own") if opens == "session" else contextlib.nullcontext(acp.init("own")):
            return draw("a")

    result = agent()
    acp.stop()
    (run,) = folders()
    with acp.replay(run.path) as replay:
        assert agent() == result
    assert [folder.path.name for folder in folders()] == [run.path.name, replay.id]
    meta = Folder(replay.path).meta
    assert (meta["status"], meta["metadata"]) == ("success", {"replay_of": run.path.name})
    assert ran == ["a"] and same(run, replay)


def test_a_replay_inside_a_run_leaves_that_run_alone():
    run, _ = record(lambda: draw("a"))
    with acp.session() as outer:
        with acp.replay(run):
            draw("a")
        draw("real")
    assert Folder(outer.path).column("output") == ["real-1"]


def test_a_bare_thread_joins_the_one_open_replay_and_raises_between_two():
    run, _ = record(lambda: draw("a"))
    with ThreadPoolExecutor(1) as pool:
        with acp.replay(run) as replay:
            assert pool.submit(draw, "a").result() == "a-1"
        assert same(run, replay)
        with pytest.raises(acp.ReplayError, match="2 replays"), acp.replay(run), acp.replay(run):
            assert pool.submit(acp.bind(draw), "a").result() == "a-1"
            assert "acp.bind" in str(pool.submit(draw, "a").exception())
    assert ran == []


def test_work_that_outlives_its_replay_does_not_run_for_real():
    run, _ = record(lambda: draw("a"))
    with acp.replay(run):
        late = acp.bind(draw)
    with pytest.raises(acp.ReplayError, match="after its replay had ended"):
        late("a")
    assert ran == []


@pytest.mark.anyio
async def test_replays_side_by_side_keep_to_their_own_recordings():
    runs = [record(lambda n=n: [draw("x") for _ in range(n)][-1])[0] for n in (1, 2)]

    async def replay(run, calls):
        async with acp.replay(run) as replayed:
            for number in range(1, calls + 1):
                await anyio.sleep(0)
                assert draw("x") == f"x-{number}"
        assert same(run, replayed)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(replay, runs[0], 1)
        tasks.start_soon(replay, runs[1], 2)


@pytest.mark.anyio
async def test_parallel_calls_end_in_their_recorded_order():
    gates = {label: anyio.Event() for label in "abc"}

    @acp.tool
    async def wait(label):
        await gates[label].wait()
        return label

    async def agent(labels):
        order = []

        async def one(label):
            order.append(await wait(label))
            gates[{"c": "a", "a": "b", "b": "b"}[label]].set()

        gates["c"].set()
        async with anyio.create_task_group() as tasks:
            for label in labels:
                tasks.start_soon(one, label)
        return order

    async with acp.session() as run:
        assert await agent("abc") == ["c", "a", "b"]
    for seed in range(5):
        async with acp.replay(run):
            assert await agent(random.Random(seed).sample("abc", 3)) == ["c", "a", "b"]


def test_parallel_threads_replay_whatever_their_order():
    with acp.session() as run, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(acp.bind(draw), range(40)))
    with acp.replay(run), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, range(39, -1, -1))) == results[::-1]


@pytest.mark.anyio
async def test_a_call_that_timed_out_times_out_again():
    async def agent():
        with anyio.move_on_after(0.02):
            return await fetch("slow", 60)
        return await acp.tool("fallback")(lambda: fetch("quick"))()

    async with acp.session() as run:
        assert await agent() == "quick"
    ran.clear()
    async with acp.replay(run) as replay:
        assert await agent() == "quick"
    assert ran == [] and same(run, replay)


@pytest.mark.anyio
async def test_waiting_out_a_call_that_was_cancelled_is_a_divergence(monkeypatch):
    monkeypatch.setattr("tracebus.replayer._outcomes._CANCELLATION_MARGIN_SECONDS", 0)
    async with acp.session() as run:
        with anyio.move_on_after(0.01):
            await fetch("slow", 60)
    with pytest.raises(acp.ReplayDivergence, match="was cancelled before it ended"):
        async with acp.replay(run):
            await fetch("slow", 60)


def branching():
    first = draw("first")
    return [first, draw("left") if first == "first-1" else draw("right"), draw("last")]


def test_an_override_changes_a_result_and_the_other_branch_needs_leave_to_run():
    run, _ = record(branching)
    with pytest.raises(acp.ReplayDivergence), acp.replay(run, overrides={1: "other"}):
        branching()
    with acp.replay(run, overrides={1: "other"}, on_miss="live") as fork:
        assert branching() == ["other", "right-1", "last-3"]
    assert Folder(fork.path).column("output", "metadata") == [
        ("other", {"overrides": 1}),
        ("right-1", {}),
        ("last-3", {"replayed_from": 3}),
    ]
    with acp.replay(fork):
        assert branching() == ["other", "right-1", "last-3"]


def test_an_override_can_be_a_failure_or_the_items_of_a_stream():
    letters = acp.tool("letters")(lambda: (letter for letter in "ab"))
    run, _ = record(lambda: [draw("a"), list(letters())])
    with acp.replay(run, overrides={1: TimeoutError("what if"), 2: "xyz"}) as fork:
        with pytest.raises(TimeoutError, match="what if"):
            draw("a")
        assert list(letters()) == ["x", "y", "z"]
    assert Folder(fork.path).column("status", "output") == [
        ("failure", None),
        ("success", {"items": ["x", "y", "z"]}),
    ]


def test_live_from_runs_that_step_and_the_rest_for_real(caplog):
    run, _ = record(branching)
    with acp.replay(run, live_from=2):
        assert [*branching(), draw("new")] == ["first-1", "left-1", "last-2", "new-3"]
    with acp.replay(run, overrides={1: "other"}, live_from=2):
        assert branching() == ["other", "right-4", "last-5"]
    assert not caplog.records
    with pytest.raises(acp.ReplayDivergence), acp.replay(run, live_from=2):
        draw("before the fork")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {9: 1}}, "no step 9"),
        ({"overrides": {"2": 1}}, "no step '2'"),
        ({"overrides": {1: 1}}, "no call of a tool or a model"),
        ({"overrides": {3: 1}}, "Choose step 2"),
        ({"live_from": 3}, "Choose step 2"),
        ({"live_from": 1, "overrides": {2: 1}}, "makes it run for real"),
        ({"on_miss": "skip"}, "'raise' or 'live'"),
        ({"ignore": [""]}, "names no key"),
    ],
)
def test_a_mistaken_fork_is_refused_before_anything_runs(options, message):
    run, _ = record(acp.boundary(acp.tool("outer")(lambda: draw("inner"))))
    with pytest.raises(ValueError, match=message):
        acp.replay(run, **options)


def test_what_cannot_be_replayed_says_so(tmp_path):
    with pytest.raises(tracebus.RunFolderError, match="No run"):
        acp.replay("nothing")
    with pytest.raises(TypeError, match="a run, its folder or its id"):
        acp.replay(None)
    (tmp_path / "meta.json").write_text('{"run_id": "run_x"}')
    with pytest.raises(acp.ReplayError, match="upstream ACP SDK"):
        acp.replay(tmp_path)


def test_placeholder_keys_last_only_for_a_replay_that_cannot_go_live(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "real")
    run, _ = record(lambda: None)
    with acp.replay(run):
        with acp.replay(run):
            pass
        assert os.environ["OPENAI_API_KEY"] and os.environ["ANTHROPIC_API_KEY"] == "real"
    with acp.replay(run, on_miss="live"):
        assert "OPENAI_API_KEY" not in os.environ


@pytest.mark.anyio
async def test_another_requests_session_is_no_part_of_a_replay():
    run, _ = record(lambda: draw("a"))
    opened, replaying, done = anyio.Event(), anyio.Event(), anyio.Event()

    async def other_request():
        async with acp.session() as other:
            opened.set()
            await replaying.wait()
            draw("real")
        assert Folder(other.path).column("output") == ["real-1"]
        done.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(other_request)
        await opened.wait()
        async with acp.replay(run):
            replaying.set()
            await done.wait()
            assert draw("a") == "a-1"


def test_an_argument_that_cannot_be_compared_warns_once(caplog):
    run, _ = record(lambda: [draw("a", client=object()) for _ in range(2)])
    with acp.replay(run, ignore=["options"]):
        draw("a"), draw("a")
    assert not caplog.records
    with acp.replay(run):
        draw("a", client=object()), draw("a", client=object())
    (warning,) = caplog.messages
    assert "'options' of draw is not recorded whole" in warning


def test_a_set_matches_in_any_order():
    run, _ = record(lambda: draw("a", tags={(1, "x"), (9, "y"), 0, 8}))
    with acp.replay(run):
        assert draw("a", tags={8, 0, (9, "y"), (1, "x")}) == "a-1"


def test_a_replay_masks_by_its_own_rules_and_inherits_those_around_it():
    secrets = {"password": "hunter2", "ssn": "078-05"}
    fetch_user = acp.tool("user")(lambda: acp.tool("inner")(dict)(secrets))
    run, _ = record(fetch_user, masking=False)
    with acp.session(masking=acp.Masking(names=["ssn"])), acp.replay(run) as replay:
        assert fetch_user() == secrets
    assert not [text for text in secrets.values() if text in Folder(replay.path).everything()]


def test_bind_carries_a_replay_into_an_async_callable_on_another_loop():
    class Worker:
        async def __call__(self):
            return draw("a")

    run, _ = record(lambda: draw("a"))
    with ThreadPoolExecutor(1) as pool, acp.replay(run), acp.replay(run) as inner:
        assert pool.submit(anyio.run, acp.bind(Worker())).result() == "a-1"
    assert inner.unused == []


def test_a_damaged_snapshot_is_a_replay_error_and_not_the_tools_own():
    remember = acp.tool("remember")(lambda: acp.update_memory("fact"))
    run, _ = record(remember)
    (run.path / "snapshots/snap_001.json").write_text("{")
    with pytest.raises(acp.ReplayError, match=r"snap_001\.json"), acp.replay(run):
        with contextlib.suppress(Exception):
            remember()
        assert ran == []
