"""compare and rerun."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from many_runs import order
from markdown_it import MarkdownIt
from recorded import cli, eventually, run_command
from soak import rounds

import tracebus
from tracebus.analysis import compare_trials, read_trial
from tracebus.analysis._many.cases import chance_of

EXAMPLE = Path(__file__).parents[3] / "examples/backtest"
KINDS = ("regressed", "fixed", "changed", "same", "undecided")
BACKTEST = ("rerun", "--call", "support:answer", "--live", "models", "--json")
NEW_PROMPT = {"PROMPT": "new_prompt.txt"}


def by_kind(report):
    return {kind: [case["case"] for case in report[kind]] for kind in KINDS if report[kind]}


def trial(passes=True, result=1, **labels):
    with tracebus.session(metadata={"case": "c"}) as run:
        tracebus.entry(lambda: result)()
        for name, value in labels.items():
            run.label(name, value)
    return read_trial(run.path if passes else order(fails=True, metadata={"case": "c"}).path)


def judged(a, b, **options):
    (case,) = compare_trials(("a", "b"), a, b, **options).cases
    return case


def test_two_versions_are_compared_case_by_case():
    hostile = "<b>|x"
    for version, failing in (("v1", "fixed"), ("v2", hostile)):
        for sku in (hostile, "fixed", "same", f"only {version}"):
            order(sku, fails=sku == failing, agent_version=version)

    options = "--json", "--markdown", "out.md", "--junit", "out.xml"
    report = json.loads(cli("compare", "v1", "v2", *options, exit_code=1).stdout)

    titles = {
        kind: [json.dumps({"sku": sku})]
        for kind, sku in zip(KINDS, (hostile, "fixed"), strict=False)
    }
    assert by_kind(report) == titles | {"same": ['{"sku": "same"}']}
    assert report["regressed"][0]["first_divergence"] == "#4 tool reserve: added"
    assert [case["case"] for case in report["unpaired"]["b"]] == ['{"sku": "only v2"}']
    assert report["cost"]["a"]["text"] == "$0.000735"
    suite = ElementTree.parse("out.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("5", "1")
    html = MarkdownIt().enable("table").render(Path("out.md").read_text())
    assert "&lt;b&gt;|x" in html and "<b>" not in html
    assert "REGRESSED" in cli("compare", "v1", "v2", exit_code=1).stdout
    assert "neither a folder" in cli("compare", "v1", "v3", exit_code=2).stderr


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        ({"good": True}, {"good": False}, "regressed"),
        ({"verdict": "pass"}, {"verdict": "FAIL"}, "regressed"),
        ({"x": False, "y": True}, {"x": True, "y": False}, "regressed"),
        ({}, {"good": False}, "regressed"),
        ({"good": False}, {"good": True}, "fixed"),
        ({"good": False}, {}, "same"),
        ({"passes": False}, {"good": False}, "changed"),
        ({"score": 1}, {"score": 0}, "changed"),
        ({}, {"result": 2}, "changed"),
    ],
)
def test_labels_decide_only_as_far_as_both_sides_have_them(a, b, kind):
    assert judged([trial(**a)], [trial(**b)]).kind == kind


def test_a_number_counts_once_it_is_named_as_a_score():
    assert judged([trial(score=1)], [trial(score=0.5)], scores=["score"]).kind == "regressed"


@pytest.mark.parametrize(
    ("passes", "kind", "within_chance"),
    [((9, 8), "changed", True), ((10, 3), "regressed", False), ((2, 9), "fixed", False)],
)
def test_repeats_give_pass_rates_and_say_what_is_chance(passes, kind, within_chance):
    case = judged(*([trial(good=number < count) for number in range(10)] for count in passes))

    assert (case.kind, case.within_chance) == (kind, within_chance)
    assert case.rates.startswith("passed {}/10, then {}/10".format(*passes))


def test_the_chance_is_that_of_fishers_tea_tasting():
    assert chance_of([True] * 3 + [False], [True] + [False] * 3) == pytest.approx(17 / 70)


def test_what_cannot_be_judged_is_no_pass():
    order(trace_dir="a")
    (order(trace_dir="b").path / "steps.jsonl").write_text("")
    order("other", trace_dir="c")
    order(trace_dir="d", metadata={"case": 1})
    (order(trace_dir="e", metadata={"case": "1"}).path / "steps.jsonl").write_text("")

    for pair in "ab", "ac":
        assert "No run has a partner" in cli("compare", *pair, exit_code=2).stdout
    assert "UNDECIDED  1" in cli("compare", "d", "e", exit_code=2).stdout


def record_tickets(count):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    run_command([sys.executable, "support.py", str(count)])


@pytest.mark.timeout(600)
def test_a_backtest_names_exactly_the_cases_that_regress_and_runs_no_tool():
    count = rounds(26, 200)
    record_tickets(count)
    refunds = Path("refunds.log").read_text()
    now_refunded = [n for n in range(0, count, 4) if 100 < 20 + n * 37 % 90 <= 106]

    report = json.loads(cli(*BACKTEST, env=NEW_PROMPT, exit_code=1, timeout=500).stdout)

    assert by_kind(report)["regressed"] == [f"order {n}" for n in now_refunded] != []
    assert len(report["same"]) == count - len(now_refunded)
    assert "The tool call refund has no recording" in report["regressed"][0]["stopped"]
    assert Path("refunds.log").read_text() == refunds
    assert len(os.listdir("traces")) == count
    again = json.loads(cli("compare", "traces", report["replays"], "--json", exit_code=1).stdout)
    assert by_kind(again)["regressed"] == by_kind(report)["regressed"]


def test_a_rerun_applies_checks_and_reports_what_it_cannot_call():
    record_tickets(1)
    check = {"type": "tool_called", "params": {"tool": "refund"}}
    Path("t.yaml").write_text(json.dumps({"tests": [{"name": "Refunds", "assertions": [check]}]}))
    assert cli("rerun", "--call", "support:answer").stdout.startswith("1 case: 0 regressed, 1 same")

    Path("prompt.txt").write_text("Refund up to $1.")
    assert by_kind(json.loads(cli(*BACKTEST).stdout)) == {"changed": ["order 0"]}
    assert "check:Refunds went bad" in cli(*BACKTEST, "--check", "t.yaml", exit_code=1).stdout
    assert "was not called" in cli("rerun", "--call", "support:gone", exit_code=2).stdout
    assert "Give --call" in cli("rerun", exit_code=2).stdout


def test_a_rerun_stops_at_its_budget_and_goes_on_after_that_or_a_kill():
    record_tickets(8)

    first = json.loads(cli(*BACKTEST, "--max-cost", 0.00002, exit_code=2).stdout)
    assert 0 < len(first["same"]) < 5 and first["spent_usd"] <= 0.00002
    journal = Path(first["replays"], "rerun.jsonl")
    lines = journal.read_text().count("\n")
    command = [sys.executable, "-m", "tracebus", *BACKTEST, "--jobs", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as rerun:
        eventually(lambda: journal.read_text().count("\n") > lines, 60)
        os.killpg(rerun.pid, signal.SIGKILL)

    last = json.loads(cli(*BACKTEST).stdout)
    assert (last["replays"], len(last["same"])) == (first["replays"], 8)
    assert last["same"][0]["b"] == first["same"][0]["b"]
    assert len([path for path in Path(last["replays"]).iterdir() if path.is_dir()]) == 8


def test_a_rerun_starts_over_once_the_code_has_changed():
    record_tickets(3)
    first = json.loads(cli(*BACKTEST, "--max-cost", 0.000001, exit_code=2).stdout)
    Path("prompt.txt").write_text("Refund up to $1.")

    second = json.loads(cli(*BACKTEST).stdout)
    assert second["replays"] != first["replays"] and by_kind(second)["changed"] == ["order 0"]


def test_a_rerun_calls_an_entry_function_only_with_its_own_runs():
    source = """
import tracebus
ask = tracebus.entry(lambda order: order)
@tracebus.entry
def cancel(order): return -order
if __name__ == "__main__":
    ask(1), cancel(2)
"""
    Path("service.py").write_text(source)
    run_command([sys.executable, "service.py"])
    done = cli("rerun", "--call", "service:cancel", "--json")
    assert by_kind(json.loads(done.stdout)) == {"same": ['{"order": 2}']}
    assert "Leaving out 1 run of other entry functions" in done.stderr


def test_recorded_programs_are_rerun_by_their_own_commands():
    source = """
import sys, tracebus
@tracebus.tool
def double(n): return 2 * n
print(double(int(sys.argv[1])))
"""
    Path("agent.py").write_text(source)
    for number in (1, 2):
        cli("record", "--", sys.executable, "agent.py", number)
    Path("agent.py").write_text(source + "assert sys.argv[1] == '1'")

    report = json.loads(cli("rerun", "--json", exit_code=1).stdout)
    assert by_kind(report) == {"regressed": ['[["2"], {"n": 2}]'], "same": ['[["1"], {"n": 1}]']}


SESSIONS = """
import contextlib, tracebus
@tracebus.tool
def total(order): return 10 * order
@tracebus.entry
def answer(order):
    return total(order)
for order in [1, 2, 3, 4]:
    with contextlib.suppress(Exception), tracebus.session(metadata=METADATA):
        answer(order)
"""


def rerun_after(source, edits, *flags, exit_code):
    """Record *source*, make *edits* to it, and give the verdicts of a rerun."""
    Path("agent.py").write_text(source)
    cli("record", "--", sys.executable, "agent.py")
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    Path("agent.py").write_text(source)
    return by_kind(json.loads(cli("rerun", "--json", *flags, exit_code=exit_code).stdout))


@pytest.mark.parametrize(
    ("metadata", "title"), [("{'case': order}", "{}"), ("None", '{{"order": {}}}')]
)
def test_each_session_of_a_program_is_a_case_in_whatever_order_it_opens(metadata, title):
    edits = {
        "[1, 2, 3, 4]": "[4, 3, 2, 1]",
        "    return total(order)": """\
    with contextlib.suppress(Exception):
        return total(order + 100 * (order in (3, 4))) * (100 if order == 2 else 1)""",
    }
    verdicts = rerun_after(SESSIONS.replace("METADATA", metadata), edits, exit_code=1)
    expected = {"regressed": [3, 4], "changed": [2], "same": [1]}
    assert verdicts == {kind: list(map(title.format, each)) for kind, each in expected.items()}


@pytest.mark.parametrize(
    ("edits", "flags", "exit_code", "verdicts"),
    [
        ({"[1, 2, 3, 4]": "[1, 2, 4]"}, (), 2, {"same": ["1", "2", "4"], "undecided": ["3"]}),
        ({"total(order)\n": "total(order) + 1\n"}, ("--limit", 1), 0, {"changed": ["4"]}),
        (
            {"import contextlib": "import missing"},
            (),
            1,
            {"regressed": ["1"], "undecided": ["2", "3", "4"]},
        ),
    ],
    ids=["one is left out", "one is chosen", "it cannot start"],
)
def test_a_rerun_passes_over_no_session(edits, flags, exit_code, verdicts):
    source = SESSIONS.replace("METADATA", "{'case': order}")
    assert rerun_after(source, edits, *flags, exit_code=exit_code) == verdicts


@pytest.mark.parametrize(
    ("edits", "exit_code", "kind"),
    [
        ({"[[1], [2, 3]]": "[[3, 1, 2]]"}, 0, "same"),
        ({"[[1], [2, 3]]": "[[1], [2]]"}, 0, "changed"),
        ({"refund(order)\n": "refund(-order)\n"}, 1, "regressed"),
    ],
)
def test_what_workers_did_counts_together_towards_their_program(edits, exit_code, kind):
    source = """
import multiprocessing, tracebus
@tracebus.tool
def refund(order): return "done"
def work(orders):
    for order in orders:
        refund(order)
if __name__ == "__main__":
    tracebus.tool("start")(lambda: None)()
    for share in [[1], [2, 3]]:
        worker = multiprocessing.get_context("spawn").Process(target=work, args=[share])
        worker.start()
        worker.join()
"""
    verdicts = rerun_after(source, edits, exit_code=exit_code)
    assert {each: len(cases) for each, cases in verdicts.items()} == {kind: 1}


def test_a_tool_step_that_is_only_watched_still_counts():
    source = "import tracebus\nwith tracebus.step('tool', {'amount': 20}, name='refund'): pass"
    assert list(rerun_after(source, {"20": "900"}, exit_code=0)) == ["changed"]


SILENT_AGENT = """
import tracebus
from tracebus.integrations._structure import StructureStep
from tracebus.recorder import find_scope
@tracebus.tool
def total(): return 20
def main():
    with (graph := StructureStep(find_scope(), "agent", "graph")).lasting(), graph:
        graph.output = {"average": total() / 2}
main()
"""


@pytest.mark.parametrize(
    ("edits", "flags", "exit_code", "kind"),
    [
        ({"/ 2": "* 2"}, (), 0, "changed"),
        ({"/ 2": "* 2"}, ("--ignore", "average"), 0, "same"),
        ({"\nmain()": ""}, (), 2, "undecided"),
        ({"\nmain()": ""}, ("--live", "models"), 2, "undecided"),
    ],
)
def test_a_rerun_judges_an_agent_whose_result_is_never_printed(edits, flags, exit_code, kind):
    assert list(rerun_after(SILENT_AGENT, edits, *flags, exit_code=exit_code)) == [kind]


BUSY_AGENTS = """
import multiprocessing, uuid, tracebus
from tracebus.integrations._structure import StructureStep
from tracebus.recorder import find_scope
def streamed(number):
    with (graph := StructureStep(find_scope(), "agent", "graph")).lasting(), graph:
        with (node := StructureStep(graph, "node", "add")).lasting():
            node.output = {"ticket": str(uuid.uuid4()), "total": number + 1}
def work():
    streamed(10)
    pass
for number in range(4):
    streamed(number)
with tracebus.session():
    tracebus.tool("other")(int)()
(worker := multiprocessing.get_context("fork").Process(target=work)).start()
worker.join()
"""


@pytest.mark.parametrize(
    ("edits", "exit_code", "kinds"),
    [
        ({}, 0, ["same"]),
        ({"streamed(10)": "streamed(11)"}, 0, ["changed", "same"]),
        ({"pass": "1 / 0"}, 1, ["regressed", "same"]),
    ],
)
def test_results_of_nodes_and_workers_count_in_any_order_and_with_fresh_ids(
    edits, exit_code, kinds
):
    assert list(rerun_after(BUSY_AGENTS, edits, exit_code=exit_code)) == kinds
    assert bool(json.loads(cli("replay", "--json").stdout)["run_differences"]) == bool(edits)


def test_a_replay_is_never_quick_enough_for_a_check():
    check = {"type": "max_duration", "params": {"seconds": 0.2}}
    Path("t.yaml").write_text(json.dumps({"tests": [{"name": "Quick", "assertions": [check]}]}))
    source = "import time, tracebus\ntracebus.tool('wait')(lambda: time.sleep(0.3))()"
    assert list(rerun_after(source, {}, "--check", "t.yaml", exit_code=0)) == ["same"]
    (replay,) = Path("traces-reruns").glob("*/run_*")
    assert "it is a replay" in cli("check", replay, "t.yaml", exit_code=1).stdout
    assert "is itself a replay" in cli("replay", replay, exit_code=2).stderr


def test_with_a_folder_of_runs_given_a_name_means_a_version():
    for version in ("v1", "v2"):
        order(agent_version=version, metadata={"case": "c"})
    order(trace_dir="v1", metadata={"case": "another"})
    assert "1 same" in cli("compare", "--dir", "traces", "v1", "v2").stdout
