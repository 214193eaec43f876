"""What a run repeats is stored once, and every reader still gets whole values."""

import copy
import json
import random
import shutil
import time
from pathlib import Path

import pytest
from long_chats import ask, chat, edit, image, prose, tool_definitions
from nats_servers import Server
from recorded import Folder, cli

import tracebus
from tracebus.analysis import diff_runs
from tracebus.runs import RunFolderError
from tracebus.sinks import NATSSink
from tracebus.store import TextSearch
from tracebus.store._pieces import piece_line

SECRET = "sk-proj-" + "a1B2c3D4" * 5


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def exactly(value):
    """Unlike ==, this tells 1 from 1.0 and true, and one order of keys from another."""
    return json.dumps(value)


@tracebus.tool
def recall(history):
    return history


def edited_chats(seed, turns=80):
    """Returns the input and output of each step, and each memory."""
    chance = random.Random(seed)
    tools = tool_definitions(chance, 10)
    system = {"role": "system", "content": prose(chance, 900)}
    histories = [[system, image(chance, 30_000)] for _ in range(chance.randint(1, 4))]
    steps, memories = [], []
    for turn in range(turns):
        history = chance.choice(histories)
        edit(chance, history)
        request = {"model": "m", "messages": history, "tools": tools}
        steps.append(copy.deepcopy((request, {"text": ask(**request)})))
        if turn % 7 == 0:
            steps.append(copy.deepcopy(({"history": history}, recall(history))))
        memory = chance.choice([history, {"chats": histories}, dict(enumerate(history))])
        tracebus.update_memory(memory)
        memories.append(exactly(memory))
    return exactly(steps), memories


def read_back(path, turns=80):
    run = tracebus.load_run(path)
    steps = [(step.input, step.output) for step in run.steps()]
    return exactly(steps), [exactly(run.memory(f"snap_{n:03}")) for n in range(1, turns + 1)]


@pytest.mark.parametrize("seed", range(8))
def test_edited_histories_come_back_exactly_from_the_folder_and_in_sinks(seed):
    one_by_one, batches = [], []

    class Batches:
        async def write(self, batch):
            batches.extend(batch)

    with tracebus.session(sinks=[one_by_one.append, Batches()], drain_timeout=60) as run:
        steps, memories = edited_chats(seed)

    assert read_back(run.path) == (steps, memories)
    assert size_of(run.path) < (len(steps) + sum(map(len, memories))) / 4
    for events in (one_by_one, batches):
        ended = [e for e in events if isinstance(e, tracebus.StepFinished)]
        assert exactly([(e.input, e.output) for e in ended]) == steps
        updates = [e for e in events if isinstance(e, tracebus.MemoryUpdated)]
        assert [exactly(e.memory) for e in updates] == memories


def test_they_come_back_exactly_through_the_collector_live_and_exported():
    recorded = {}
    with Server("nats") as server:
        for seed in range(4):
            sinks = [NATSSink(server.url)] if seed % 2 else []
            with tracebus.session(sinks=sinks, drain_timeout=60) as run:
                recorded[run.id] = edited_chats(seed)
            if not sinks:
                cli("export", run.path, "--to", "nats", "--url", server.url)
        cli("collect", server.url, "--dir", "fleet", "--until-empty")

    for run_id, expected in recorded.items():
        assert read_back(f"fleet/{run_id}") == expected
        assert not Folder(f"fleet/{run_id}").meta["truncated"]
        assert size_of(f"fleet/{run_id}") < 1.5 * size_of(f"traces/{run_id}")


@pytest.mark.parametrize("change", ["grow", "window", "summary", "system", "equal", "several"])
def test_a_folder_takes_little_more_than_the_distinct_content(change):
    chance, distinct = random.Random(0), set()
    system = {"role": "system", "content": prose(chance)}
    histories = [[system, image(chance, 100_000)] for _ in range(5 if change == "several" else 1)]
    with tracebus.session() as run:
        for turn in range(300):
            history = histories[turn % len(histories)]
            history.append({"role": "user", "content": prose(chance, 200)})
            if change == "window":
                del history[2:-30]
            elif change == "summary" and turn % 50 == 49:
                history[2:-4] = [{"role": "user", "content": prose(chance, 200)}]
            elif change == "system":
                history[0] = {"role": "system", "content": f"{system['content']} Turn {turn}."}
            elif change == "equal":
                history += [{"role": "user", "content": "ok"}] * 3
            ask("m", history, [])
            tracebus.update_memory(history)
            distinct.update(map(json.dumps, history[:2] + history[-5:]))

    assert size_of(run.path) < 3 * sum(map(len, distinct))


def test_a_small_run_shares_nothing():
    with tracebus.session() as run:
        chat(3, image_bytes=2000, ask=lambda model, messages, tools: ask(model, messages, []))

    assert not (run.path / "shared.jsonl").exists()
    assert len(Folder(run.path).steps[-1]["input"]["messages"]) == 7


def test_a_secret_that_joins_a_long_history_is_masked_in_every_turn():
    def leak(request):
        if len(request["messages"]) == 21:
            request["messages"][5:5] = [{"role": "user", "content": SECRET, "password": "hunter2"}]

    with tracebus.session() as run:
        chat(20, image_bytes=50_000, each_turn=leak)

    everything = Folder(run.path).everything()
    assert SECRET not in everything and "hunter2" not in everything
    *_, last = tracebus.load_run(run.path).steps()
    assert last.input["messages"][5]["content"] == "[masked]"


def test_a_repeated_result_is_logged_once():
    page = prose(random.Random(0), 20_000)
    with tracebus.session() as run:
        for _ in range(3):
            tracebus.tool("fetch")(lambda: page)()

    first, *later = (path.read_text() for path in sorted((run.path / "tools").iterdir()))
    assert first == page
    assert ["--step 2" in text for text in later] == [True, False]
    assert [step.output for step in tracebus.load_run(run.path).steps()] == [page] * 3


@pytest.fixture
def long_run():
    with tracebus.session() as run:
        chat(30, image_bytes=100_000)
    return run.path


def test_exported_lines_are_whole(long_run):
    lines = list(map(json.loads, cli("export", "--to", "jsonl").stdout.splitlines()))

    assert [line["input"] for line in lines] == [
        step.input for step in tracebus.load_run(long_run).steps()
    ]
    assert not any("shared" in line for line in lines)


def test_a_long_chat_replays_and_a_changed_turn_is_found(long_run):
    with tracebus.replay(long_run, strict=True) as replay:
        chat(30, image_bytes=100_000)
    cli("diff", long_run, replay.path)

    def reword(request):
        if len(request["messages"]) == 41:
            request["messages"][7]["content"] = "Something else."

    with (
        pytest.raises(tracebus.ReplayDivergence, match=r"messages\[7\]\.content"),
        tracebus.replay(long_run),
    ):
        chat(30, image_bytes=100_000, each_turn=reword)


@pytest.mark.parametrize(
    "change",
    [
        lambda messages: messages[7].update(content="Something else."),
        lambda messages: messages.insert(7, messages.pop(9)),
        lambda messages: messages.__setitem__(7, messages[9]),
    ],
)
def test_diff_sees_any_change_in_a_shared_list(long_run, change):
    with tracebus.session() as other:
        chat(30, 100_000, each_turn=lambda r: len(r["messages"]) == 41 and change(r["messages"]))

    diff = diff_runs(tracebus.load_run(long_run), tracebus.load_run(other.path))

    assert [row.kind for row in diff.rows] == ["same"] * 19 + ["changed"] * 11
    assert diff.rows[19].changes[0].path.startswith("input.messages[7]")


def test_a_masked_message_is_reported_as_not_compared():
    def leak(request):
        if len(request["messages"]) == 21:
            request["messages"][-1]["content"] = SECRET

    paths = []
    for _ in range(2):
        with tracebus.session() as run:
            chat(20, image_bytes=50_000, each_turn=leak)
        paths.append(run.path)

    diff = diff_runs(*map(tracebus.load_run, paths))
    assert diff.same
    assert "input.messages[20].content" in [value.path for value in diff.not_compared]


def test_search_finds_every_step_that_holds_a_shared_message(long_run):
    steps = list(tracebus.load_run(long_run).steps())
    text = steps[9].input["messages"][-1]["content"]

    assert list(filter(TextSearch(text.upper()).is_in_step, steps)) == steps[9:]


@pytest.mark.parametrize("damage", ["remove", "alter"])
def test_a_damaged_piece_names_its_steps_and_gives_no_wrong_value(long_run, damage):
    good = tracebus.load_run(shutil.copytree(long_run, "good"))
    lines = (long_run / "shared.jsonl").read_text().splitlines(keepends=True)
    question = json.dumps(
        list(good.steps())[27].input["messages"][-1]["content"], ensure_ascii=False
    )
    at = next(number for number, line in enumerate(lines) if question in line)
    lines[at] = "" if damage == "remove" else lines[at].replace('"role":"user"', '"role":"usor"')
    (long_run / "shared.jsonl").write_text("".join(lines))

    steps = list(tracebus.load_run(long_run).steps())
    assert [step.input for step in steps[:27]] == [step.input for step in good.steps()][:27]
    for step in steps[27:]:
        with pytest.raises(RunFolderError, match=r"shared\.jsonl"):
            _ = step.input
    assert "is damaged: the values of #28, #29, #30" in cli("show", long_run).stderr
    assert "#28, #29, #30" in cli("diff", good.path, long_run, exit_code=2).stderr


def test_a_file_saved_with_a_byte_order_mark_and_crlf_reads_the_same(long_run):
    expected = read_back(long_run, 30)
    path = long_run / "shared.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))

    assert read_back(long_run, 30) == expected


def step_that_refers_to(folder, piece_id, lines):
    (folder / "shared.jsonl").write_bytes(b"\n".join([*lines, b""]))
    line = Folder(folder).steps[0] | {"input": {"$shared": piece_id}, "shared": [["input"]]}
    (folder / "steps.jsonl").write_text(json.dumps(line) + "\n")
    return next(tracebus.load_run(folder).steps())


@pytest.mark.parametrize(
    ("item", "doublings"), [("x", 60), ("x" * 100_000, 20)], ids=["many", "big"]
)
def test_references_that_expand_without_end_are_refused(long_run, item, doublings):
    piece_id, line = piece_line(json.dumps({"parts": [{"items": [item]}]}).encode())
    lines = [line]
    for power in range(doublings):
        half = {"of": piece_id, "end": 2**power}
        piece_id, line = piece_line(json.dumps({"parts": [half, half]}).encode())
        lines.append(line)
    start = time.process_time()

    with pytest.raises(RunFolderError, match=r"over 5,000,000 items|larger than 2 GiB"):
        _ = step_that_refers_to(long_run, piece_id, lines).input
    assert time.process_time() - start < 10


def test_a_reference_to_itself_is_refused(long_run):
    own = "a" * 20
    line = b'{"id":"%b","parts":[{"of":"%b","end":1}]}' % (own.encode(), own.encode())

    with pytest.raises(RunFolderError, match="altered"):
        _ = step_that_refers_to(long_run, own, [line]).input
