"""The journal: a resume repeats no call that has finished."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import model_server as scripted
import pytest
from bundles import call, each, node, write_bundle
from soak import rounds

import tracebus
from agent_runtime import RunError, RunPaused, Runtime, ask, idempotency_key

STATE = "state.json"
JOURNAL = Path("state.json.journal")
AGAIN = {"resume": STATE, "checkpoint": STATE}
ITEMS = {"items": [1, 2, 3, 4]}
bundled_engines = pytest.mark.parametrize("engine", ["in-process", "isolated"], indirect=True)


def payments(on_error=None, path="test.agent", **config):
    nodes = {"all": each("pay", **config), "pay": call("pay", on_error, n="$.item")}
    return write_bundle(nodes, path=path)


@pytest.fixture
def paid(runtime):
    """Item 3 fails while the list has no "mended" in it."""
    made = []

    @runtime.tool("pay")
    def pay(n: int):
        if n == 3 and "mended" not in made:
            raise ConnectionError("the bank is down")
        made.append(n)
        return {"paid": n}

    return made


def fail_at_three(runtime, bundle):
    with pytest.raises(RunError, match="the bank is down"):
        runtime.run(bundle, ITEMS, checkpoint=STATE)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_generated_flows_killed_at_random_end_as_if_unbroken(model_server, monkeypatch):
    class Handler(scripted.Handler):
        def do_POST(self):
            _, _, folder, rest = self.path.split("/", 3)
            self.path, asked.log = f"/v1/{rest}", f"{folder}/log"
            super().do_POST()

    def two_rounds_of_tools(provider, model, body):
        question, turn = body["messages"][0]["content"], len(body["messages"])
        with open(asked.log, "a") as log:
            log.write(json.dumps({"ran": f"{question} asks {turn}"}) + "\n")
        uses = [
            {"id": s, "name": "plain__v1", "args": {"at": f"{question} {turn}{s}"}} for s in "ab"
        ]
        return {"tool_calls": uses} if turn < 5 else {"text": body["messages"][-1]["content"]}

    asked = threading.local()
    monkeypatch.setattr(model_server, "RequestHandlerClass", Handler)
    monkeypatch.setattr(model_server, "take_reply", two_rounds_of_tools)
    monkeypatch.setattr(model_server, "handle_error", lambda *_: None)  # Its clients are killed.
    here, flows = Path(__file__).parent, str(rounds(8, 150))
    env = os.environ | model_server.environment() | {"PYTHONPATH": str(here.parent / "support")}
    command = [sys.executable, "-W", "ignore", here / "killed_flows.py", flows]
    done = subprocess.run(command, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-3000:]
    totals = json.loads(done.stdout)
    print(totals)
    assert totals["kills"] >= 15
    assert totals["repeats"] <= 3 * totals["kills"]


@bundled_engines
@pytest.mark.parametrize("on_error", [None, "retry:2"])
def test_a_failed_run_goes_on_with_the_call_that_failed(runtime, paid, on_error):
    bundle = payments(on_error)
    fail_at_three(runtime, bundle)
    paid.append("mended")
    events = []
    result = runtime.run(bundle, on_event=events.append, **AGAIN)

    assert result == {"result": {"items": [{"paid": n} for n in (1, 2, 3, 4)]}}
    assert paid == [1, 2, "mended", 3, 4]
    assert [e.reused for e in events if e.event == "tool_done"] == [True, True, False, False]
    assert not JOURNAL.exists()


@pytest.mark.parametrize("engine", ["in-process"], indirect=True)
class TestInProcess:
    def test_a_torn_last_line_resumes(self, runtime, paid):
        fail_at_three(runtime, payments())
        JOURNAL.write_bytes(JOURNAL.read_bytes() + b'["finished","all/3/pay","ab')
        with pytest.raises(RunError):
            runtime.run(payments(), **AGAIN)
        paid.append("mended")
        runtime.run(payments(), **AGAIN)
        assert paid == [1, 2, "mended", 3, 4]

    @pytest.mark.parametrize("checkpoint", [None, "other.json"])
    def test_a_resume_that_saves_elsewhere_still_repeats_nothing(self, runtime, paid, checkpoint):
        fail_at_three(runtime, payments())
        with pytest.raises(RunError):
            runtime.run(payments(), resume=STATE, checkpoint=checkpoint)
        paid.append("mended")
        for _ in range(2):
            runtime.run(payments(), resume=checkpoint or STATE)
        assert paid == [1, 2, "mended", 3, 4]

    @pytest.mark.parametrize("what", ["another run", "another bundle", "line 2 is damaged"])
    def test_a_journal_that_does_not_belong_is_refused(self, runtime, paid, what):
        bundle = payments()
        fail_at_three(runtime, bundle)
        first = JOURNAL.read_bytes()
        if what == "another run":
            with pytest.raises(RunError):
                runtime.run(bundle, {"items": [7, 3]}, checkpoint=STATE)
        elif what == "another bundle":
            bundle = payments(over="$.inputs.others", path="other.agent")
        else:
            first = first.replace(b'["started"', b"?", 1)
        JOURNAL.write_bytes(first)
        paid[:] = ["mended"]
        with pytest.raises(RuntimeError, match=what):
            runtime.run(bundle, **AGAIN)
        assert (paid, JOURNAL.read_bytes()) == (["mended"], first)

    def test_a_finished_call_with_other_arguments_is_neither_served_nor_made(self, runtime, paid):
        fail_at_three(runtime, payments())
        changed = {"all": each("pay"), "pay": call("pay", "skip", n="$.item", m="$.item")}
        with pytest.raises(RunError, match="'all/1/pay' was made before with other arguments"):
            runtime.run(write_bundle(changed, path="changed.agent"), **AGAIN)
        assert paid == [1, 2]

    def test_two_runs_cannot_share_a_journal(self, runtime):
        bundle = payments()

        @runtime.tool("pay")
        def pay(n):
            with pytest.raises(RuntimeError, match="another run is using"):
                runtime.run(bundle, **AGAIN)
            return {}

        assert runtime.run(bundle, {"items": [1]}, checkpoint=STATE) == {"result": {"items": [{}]}}

    @pytest.mark.parametrize("finishes", [True, False])
    def test_a_tool_that_outlasts_a_timeout(self, runtime, finishes, caplog):
        keys, may_finish = [], threading.Event()

        @runtime.tool("pay")
        def pay(n: int):
            keys.append(idempotency_key())
            if len(keys) == 2:
                may_finish.wait(20)
            return {"paid": n}

        with pytest.raises(TimeoutError):
            runtime.run(payments(), {"items": [1, 2, 3]}, checkpoint=STATE, timeout=0.7)
        if finishes:
            may_finish.set()
            for _ in range(2000):
                if b'"late"' not in JOURNAL.read_bytes():
                    threading.Event().wait(0.01)
        assert len(runtime.run(payments(), **AGAIN)["result"]["items"]) == 3
        may_finish.set()
        assert (len(keys), len(set(keys))) == (3 if finishes else 4, 3)
        assert ("pay@v1 at all/2/pay was in flight" in caplog.text) is not finishes

    def test_an_answer_that_failed_the_run_is_asked_for_again(self, runtime, paid, model_server):
        nodes = {"all": each("ask"), "ask": node("prompt", model="m", user="Hi.", tools=["pay@v1"])}
        use = {"tool_calls": [{"id": "c", "name": "pay__v1", "args": {"n": 1}}]}
        model_server.play([use, {"text": "Pai", "truncated": True}, {"text": "Paid."}])
        with pytest.raises(RunError, match="cut off"):
            runtime.run(write_bundle(nodes), {"items": [1]}, checkpoint=STATE)
        with tracebus.session() as second:
            result = runtime.run(write_bundle(nodes), **AGAIN)

        assert (result["result"]["items"], paid) == ([{"text": "Paid."}], [1])
        calls = [s for s in tracebus.load_run(second.path).steps() if s.phase != "act"]
        assert [bool(s.metadata.get("from_journal")) for s in calls] == [True, True, False]
        assert sum(s.usage.total_tokens for s in calls if s.usage) == 18

    def test_failures_side_by_side_need_one_resume(self, runtime):
        together, down = threading.Barrier(3), [True]

        @runtime.tool("pay")
        def pay(n: int):
            if down:
                together.wait(10)
                raise ConnectionError("down")
            return {}

        with pytest.raises(RunError):
            runtime.run(payments(concurrency=3), {"items": [1, 2, 3]}, checkpoint=STATE)
        down.clear()
        assert runtime.run(payments(concurrency=3), **AGAIN) == {"result": {"items": [{}] * 3}}

    def test_a_replay_leaves_the_real_checkpoint_alone(self, runtime):
        asked = []
        runtime.tool("pay")(lambda n: {"ok": asked.append(n) or ask("Pay?")})

        def program():
            try:
                runtime.run(payments(), {"items": [1]}, checkpoint=STATE)
            except RunPaused as pause:
                return runtime.run(payments(), answers={pause.questions[0].id: 5}, **AGAIN)

        with tracebus.session() as recorded:
            result = program()
        Path(STATE).write_text("real")
        JOURNAL.write_text("real")
        with tracebus.replay(recorded.path, strict=True):
            assert program() == result == {"result": {"items": [{"ok": 5}]}}
        assert (Path(STATE).read_text(), JOURNAL.read_text(), len(asked)) == ("real", "real", 2)


def test_starting_afresh_over_an_unfinished_run_warns(bundled, caplog):
    bundled.tool("pay")(lambda n: {"paid": ask("Pay?")})
    for warnings in (0, 1):
        with pytest.raises(RunPaused):
            bundled.run(payments(), ITEMS, checkpoint=STATE)
        assert caplog.text.count("has the calls of an unfinished run") == warnings


def test_the_go_binary_resumes_beside_a_journal_and_says_what_that_means(go_binary, caplog):
    made = []

    def pay(n: int):
        made.append(n)
        return {"paid": 1 // (len(made) != 3)}

    ours, go = Runtime(), Runtime(go_binary)
    ours.tool("pay")(pay), go.tool("pay")(pay)
    with pytest.raises(RunError):
        ours.run(payments(), ITEMS, checkpoint=STATE)
    result = go.run(payments(), **AGAIN)
    assert "the Go binary reads no journal" in caplog.text
    assert ours.run(payments(), **AGAIN) == result
    assert made == [1, 2, 3, 1, 2, 3, 4]


@bundled_engines
@pytest.mark.parametrize("config", [{}, {"concurrency": 2}, {"kind": "loop"}])
def test_other_items_go_on_and_only_the_answered_ones_run_again(runtime, config):
    entered, bundle = [], payments("retry:1", **config)

    @runtime.tool("pay")
    def pay(n: int):
        entered.append(n)
        try:
            return {"ok": n % 2 == 1 or ask(f"Pay {n}?", choices=[True, False], details={"n": n})}
        except Exception:
            return {"swallowed": True}

    with pytest.raises(RunPaused) as first:
        runtime.run(bundle, ITEMS, checkpoint=STATE)
    assert [(q.id, q.text, q.details) for q in first.value.questions] == [
        ("all/2/pay", "Pay 2?", {"n": 2}),
        ("all/4/pay", "Pay 4?", {"n": 4}),
    ]
    assert sorted(entered) == [1, 2, 3, 4]
    [run] = [tracebus.load_run(path) for path in Path("traces").iterdir()]
    assert run.status == "stopped"
    assert "failure" not in {step.status for step in run.steps()}

    for wrong, cause in ({"all/1/pay": True}, "no open question"), ({"all/2/pay": "no"}, "one of"):
        with pytest.raises(RuntimeError, match=cause):
            runtime.run(bundle, answers={"all/4/pay": True} | wrong, **AGAIN)
    with pytest.raises(RunPaused) as second:
        runtime.run(bundle, answers={"all/4/pay": False}, **AGAIN)
    assert [question.id for question in second.value.questions] == ["all/2/pay"]
    result = runtime.run(bundle, answers={"all/2/pay": True, "all/4/pay": False}, **AGAIN)
    assert [item["ok"] for item in result["result"]["items"]] == [True, True, True, False]
    assert entered[4:] == [4, 2]


def test_a_tool_in_a_tool_loop_asks_twice(bundled, model_server):
    @bundled.tool("pay")
    async def pay():
        return {"who": ask("Who?"), "sure": ask("Sure?")}

    bundle = write_bundle({"agent": node("prompt", model="m", user="Hi.", tools=["pay@v1"])})
    model_server.play(
        [{"tool_calls": [{"id": "c", "name": "pay__v1", "args": {}}]}, {"text": "Ok"}]
    )
    with pytest.raises(RunPaused, match=r"agent/1\.1: Who\?"):
        bundled.run(bundle, checkpoint=STATE)
    with pytest.raises(RunPaused, match=r"agent/1\.1\?2: Sure\?"):
        bundled.run(bundle, answers={"agent/1.1": "Ada"}, **AGAIN)
    assert bundled.run(bundle, answers={"agent/1.1?2": 1}, **AGAIN) == {"result": {"text": "Ok"}}
    assert len(model_server.requests) == 2
    assert '{"sure":1,"who":"Ada"}' in str(model_server.requests[1][2])


def test_a_loop_that_grows_keeps_its_order_across_a_pause(bundled):
    @bundled.tool("pay")
    def pay(n: int):
        return {"n": n, "more": [n * 10] if n < 10 and (n > 1 or ask("Go?")) else []}

    bundle = payments(kind="loop", append_from="more")
    with pytest.raises(RunPaused):
        bundled.run(bundle, {"items": [1, 2]}, checkpoint=STATE)
    result = bundled.run(bundle, answers={"all/1/pay": True}, **AGAIN)
    assert [item["n"] for item in result["result"]["items"]] == [1, 2, 10, 20]


def test_asking_where_nobody_can_answer_is_an_error(runtime, engine):
    runtime.tool("pay")(lambda n: {"ok": ask("Pay?")})
    cause = "needs the bundled engine" if "binary" in engine else "only a run with a checkpoint"
    with pytest.raises(RunError, match=cause):
        runtime.run(payments(), ITEMS)
    with pytest.raises(RuntimeError, match="only inside a tool"):
        ask("Pay?")


def test_the_triage_example_is_answered_from_the_command_line_and_from_python(
    executable, go_binary
):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "triage", ".", dirs_exist_ok=True)

    def run(*command):
        return subprocess.run(command, capture_output=True, text=True)

    assert run(executable, "validate", "--strict", "triage.agent").returncode == 0
    assert run(go_binary, "validate", "triage.agent").returncode == 0
    assert "triage/50/handle/refund: Refund 900 EUR" in run(sys.executable, "triage.py").stdout
    paused = run(
        *(executable, "run", "triage.agent", "--tools", "triage:rt", "--resume", STATE),
        *("--checkpoint", STATE, "--answer", "triage/50/handle/refund=no"),
    )
    assert (paused.returncode, len(json.loads(paused.stdout)["questions"])) == (3, 3)
    assert run(sys.executable, "triage.py", "yes").stdout == "handled 200 tickets\n"
    orders = [line.split()[1] for line in Path("payments.txt").read_text().splitlines()]
    assert sorted(orders) == sorted(f"A-{n}" for n in range(5, 201, 5) if n != 50)
