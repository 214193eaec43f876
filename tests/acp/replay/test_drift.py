"""Replaying after the prompt has changed, and calls that are no longer made."""

import json
import sys

import pytest
from recorded import Folder, cli, only_folder, run_program

import acp

ran = []


@pytest.fixture(autouse=True)
def forget_what_ran():
    ran.clear()


@acp.tool
def weather(city):
    ran.append("weather")
    return f"sunny in {city}"


@acp.llm_wrapper
def model(prompt, stream=False):
    ran.append("model")
    return prompt.split()[-1]


def agent(prompt):
    return weather(model(prompt))


def record(work):
    with acp.session() as run:
        work()
    ran.clear()
    return run


@pytest.mark.parametrize(
    ("live", "recorded"),
    [("Roma", ["Lima", "Rome"]), ("Киев", ["Львов", "Київ"]), ("A-1042", ["A-9731", "A-1043"])],
)
def test_the_nearest_call_is_nearest_by_characters(live, recorded):
    run = record(lambda: list(map(weather, recorded)))
    with pytest.raises(acp.ReplayDivergence, match=recorded[1]), acp.replay(run):
        weather(live)


def test_nearest_keeps_each_recorded_answer_and_reports_each_drift(caplog):
    run = record(lambda: [agent("Be kind. Go to Lima"), agent("Be kind. Go to Rome")])
    with acp.replay(run, on_miss="nearest") as replay:
        assert agent("Be brief. Go to Rome") == "sunny in Rome"
        assert agent("Be brief. Go to Lima") == "sunny in Lima"
    assert ran == [] and replay.drifts == caplog.messages
    assert ["kind" in drift and "brief" in drift for drift in replay.drifts] == [True, True]
    assert Folder(replay.path).steps[0]["input"]["prompt"] == "Be brief. Go to Rome"


@pytest.mark.parametrize(
    "changed", [lambda: [model("b"), model("c")], lambda: model("a", stream=True)]
)
def test_nearest_diverges_where_no_recorded_answer_can_serve(changed):
    run = record(lambda: model("a"))
    with pytest.raises(acp.ReplayDivergence), acp.replay(run, on_miss="nearest"):
        changed()
    assert ran == []


def test_live_models_asks_the_model_and_still_holds_tools_back():
    run = record(lambda: agent("Go to Rome"))
    with acp.replay(run, live="models", strict=True):
        assert agent("Go to Rome") == "sunny in Rome"
    with pytest.raises(acp.ReplayDivergence, match="Oslo"), acp.replay(run, live="models"):
        agent("Go to Oslo")
    assert ran == ["model", "model"]


def test_a_tool_inside_a_live_model_call_is_held_back():
    tool_loop = acp.llm_wrapper(lambda prompt: weather("Rome"))
    run = record(lambda: tool_loop("old"))
    with acp.replay(run, live="models"):
        assert tool_loop("new") == "sunny in Rome"
    assert ran == []


def test_strict_fails_on_a_call_that_was_not_made_but_hides_no_other_error():
    run = record(lambda: agent("Rome"))
    with (
        pytest.raises(acp.ReplayDivergence, match=r"did not make 1 .* #2 weather"),
        acp.replay(run, strict=True) as replay,
    ):
        model("Rome")
    assert Folder(replay.path).meta["status"] == "failure"
    with pytest.raises(KeyError), acp.replay(run, strict=True):
        raise KeyError("the agent's own")


def test_only_models_can_be_live():
    with pytest.raises(ValueError, match="'models' or None"):
        acp.replay(record(lambda: None), live="tools")


PROGRAM = """
    import sys, acp
    model = acp.llm_wrapper(lambda prompt: print("asked") or "Rome")
    weather = acp.tool("weather")(lambda city: print("looked") or "sunny")
    acp.init()
    prompt = sys.argv[1] if sys.argv[1:] else "old"
    city = model(prompt)
    if prompt != "lazy":
        print(weather(city))
"""


def test_the_command_takes_the_same_options():
    run_program(PROGRAM)
    origin = only_folder().path

    def replay(prompt, *options, exit_code=0):
        command = ["--", sys.executable, "program.py", prompt]
        return cli("replay", origin, *options, *command, exit_code=exit_code)

    done = replay("new", "--on-miss", "nearest")
    assert done.stdout == "sunny\n" and done.stderr.count('"old" -> "new"') == 1
    assert replay("new", "--live", "models").stdout == "asked\nsunny\n"
    done = replay("lazy", "--on-miss", "nearest", "--strict", "--json", exit_code=1)
    report = json.loads(done.stdout)
    assert len(report["drifts"]) == 1 and "#2 weather" in report["problems"][0]
