import json
from pathlib import Path

from recorded import run_program
from sample_agents import Boom, ask, call, calls, command, record, retimed

import acp
from tracebus.analysis import _list_prices as prices


def agent():
    with acp.step("act", name="job"):
        ask()
        call("pay", Boom("\x1b[31mdeclined"))


def test_the_report(capsys):
    run = retimed(record(agent), job=(0, 10), chat=(0, 6), pay=(6, 9))
    assert command(capsys, "analyze", run.path).out.splitlines() == [
        f"{run.id}  failure",
        "3 steps  10.00 s  1,000 tokens in, 100 out  cost $0.0035",
        "",
        "Findings",
        r"  critical  The failure began at #3 tool pay, inside #1 act job: Boom: \x1b[31mdeclined",
        "            steps #3, #1",
        "",
        "Critical path",
        "      1.00 s  10%  #1 act job (its own time)",
        "      6.00 s  60%  #2 reason chat",
        "      3.00 s  30%  #3 tool pay",
        "",
        "Costliest steps",
        "     $0.0035     1,100 tokens  #2 reason chat  gpt-4o",
    ]


def test_json_of_the_latest_run(capsys):
    run = record(agent)
    result = json.loads(command(capsys, "analyze", "--json").out)
    assert (result["run_id"], result["cost"]["usd"]) == (run.id, 0.0035)
    assert result["findings"][0]["step_ids"] == [3, 1]


def test_top_limits_each_list(capsys):
    calls(*"abc" * 3)
    assert "and 2 more like this" in command(capsys, "analyze", "--top", "1").out


def test_a_run_without_steps(capsys):
    calls()
    assert command(capsys, "analyze").out.endswith("Findings\n  none\n")


def test_without_the_cost_extra_every_command_names_it(capsys, monkeypatch):
    monkeypatch.setattr(prices, "find_spec", lambda name: None)
    run = record(ask)
    Path("t.yaml").write_text(
        "tests: [{name: a, assertions: [{type: max_cost, params: {usd: 9}}]}]"
    )
    prices.have_prices.cache_clear()
    try:
        outputs = [
            command(capsys, "analyze").out,
            command(capsys, "diff", run.id, run.id).out,
            command(capsys, "check", "t.yaml", exit_code=1).out,
        ]
    finally:
        prices.have_prices.cache_clear()
    assert all('pip install ".[cost]"' in text and "unknown" in text for text in outputs)


def test_nothing_of_this_loads_until_it_is_used():
    source = """
        import contextlib, sys, acp, tracebus.cli
        sys.argv = ["tracebus", "ls"]
        with contextlib.suppress(SystemExit):
            tracebus.cli.main()
        assert "tracebus.cli.commands.ls" in sys.modules
        lazy = ("yaml", "genai_prices", "starlette", "tracebus.testing")
        print([name for name in lazy if name in sys.modules])
    """
    assert run_program(source).stdout == "[]\n"
