import json
import os

import pytest
from sample_agents import DAMAGE, Boom, ask, call, calls, command, edit_meta, record, retimed

import acp

PROMPT = "You are a careful assistant. Answer in %s, and cite your sources at the end."


def agent(language="French", tokens=1000):
    acp.update_memory({"language": "any"})
    ask(PROMPT % language, tokens=(tokens, 100))
    call("send")


def test_the_same_behaviour_exits_0(capsys):
    printed = command(capsys, "diff", record(agent).id, record(agent).id)
    assert (printed.out.splitlines()[-1], printed.err) == ("The runs behave the same.", "")


def test_a_difference_exits_1_and_shows_words_time_tokens_and_cost(capsys):
    old = retimed(record(agent), chat=(0, 1), send=(1, 2))
    new = retimed(record(agent, "German", 3000), chat=(0, 2.5), send=(2.5, 3.5))
    assert command(capsys, "diff", old.path, new.path, exit_code=1).out.splitlines() == [
        f"A  {old.id}  success",
        f"B  {new.id}  success",
        "",
        "First divergence",
        "  ~ reason chat  changed  (A #1, B #1)",
        '      input.prompt: "...ul assistant. Answer in [-French-]{+German+}, and cite your sources ..."',  # noqa: E501
        "",
        "               A         B    change",
        "steps          2         2      none",
        "time      2.00 s    3.50 s   +1.50 s",
        "tokens     1,100     3,100    +2,000",
        "cost     $0.0035   $0.0085   +$0.005",
        "",
        "The runs differ. Steps: 1 same, 1 changed.",
    ]


def test_json_and_another_folder(capsys):
    old, new = calls("a"), calls("a", "b")
    os.rename("traces", "elsewhere")
    printed = command(capsys, "diff", old.id, new.id, "--json", "--dir", "elsewhere", exit_code=1)
    result = json.loads(printed.out)
    assert (result["same"], result["first_divergence"]) == (False, 1)
    rows = [(row["kind"], row["left"], row["right"]) for row in result["rows"]]
    assert rows == [("same", 1, 1), ("added", None, 2)]


def test_generated_ids_come_with_the_option_that_ignores_them(capsys):
    runs = [record(call, "order", {"order_id": n, "items": [{"id": n}]}).id for n in (1, 2)]
    options = "--ignore items.id --ignore order_id"
    assert command(capsys, "diff", *runs, exit_code=1).out.endswith(f"add: {options}\n")
    command(capsys, "diff", *runs, *options.split())


def test_ignore_order(capsys):
    runs = calls("a", "b").id, calls("b", "a").id
    assert "moved" in command(capsys, "diff", *runs, exit_code=1).out
    assert "2 steps started in another" in command(capsys, "diff", *runs, "--ignore-order").out


def test_a_long_list_is_cut_unless_all_is_asked_for(capsys):
    runs = calls().id, calls(*map(str, range(60))).id
    assert "and 10 more; --all" in command(capsys, "diff", *runs, exit_code=1).out
    assert "+ tool 59" in command(capsys, "diff", *runs, "--all", exit_code=1).out


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_incomplete_run_is_an_error_and_never_the_same(capsys, damage):
    run = damage(record(agent))
    assert "is incomplete: " in command(capsys, "diff", run.path, run.path, exit_code=2).err


def test_a_run_that_did_not_end_differs_from_one_that_did(capsys):
    run = record(agent)
    printed = command(capsys, "diff", run.id, edit_meta(run, status="active").path, exit_code=1)
    assert printed.err.startswith("warning: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["zzz"], "No run in"), ([""], "is empty"), (["run", "--ignore", "."], "names no key")],
)
def test_a_mistake_exits_2(capsys, arguments, message):
    assert message in command(capsys, "diff", calls().id, *arguments, exit_code=2).err


def test_recorded_text_cannot_drive_the_terminal(capsys):
    text = "\x1b[2J\x9b\u202e"
    old = record(lambda: call(text, {text: text}))
    new = record(lambda: [call(text, {text: text * 20}), call("b", Boom(text), key=text)])
    assert command(capsys, "diff", old.id, new.id, exit_code=1).out.replace("\n", "").isprintable()
