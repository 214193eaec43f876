import pytest
import yaml
from ecp_clients import Child, ask, evaluate, request, step
from recorded import only_folder, program

import acp
import ecp
from tracebus import RunFolderError, load_run
from tracebus.analysis import ecp_manifest

SECRET = "sk-" + "A1b2" * 8
AGENT = f"""
    import datetime, acp, ecp

    @acp.tool
    def look_up(text, day, api_key, handle):
        pass

    @ecp.agent(name="Clerk")
    class Clerk:
        count = 0

        @ecp.on_step
        def step(self, text):
            self.count += 1
            look_up(text, datetime.date(2030, 1, 2), "hunter2", object())
            if text == "fail":
                raise ValueError(text)
            answers = {{"silent": "", "leak": "Use (this) {SECRET} now.", "long": "x" * 200_000}}
            return answers.get(text, f"{{self.count}}: {{text}}")

        @ecp.on_reset
        def reset(self):
            self.count = 0

    ecp.serve(Clerk())
"""


def recorded(*messages):
    with Child(program(AGENT), {"TRACEBUS_DIR": "traces"}) as child:
        for message in messages:
            child.ask(step(message) if isinstance(message, str) else message)
    return load_run(only_folder().path)


def test_the_evaluator_passes_the_manifest_from_any_folder(tmp_path, monkeypatch):
    texts = ["no", "2030-01-02", " a: b\n#é😀\x85 ${HOME} ", "", "silent", "leak", "long"]
    run = recorded(request("initialize"), *texts, request("step"), request("reset"), "again")
    manifest = ecp_manifest(run, None)
    assert manifest.isascii() and SECRET not in manifest
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    report = evaluate(manifest)
    assert (report["passed"], report["total"]) == (15, 15)
    data = yaml.safe_load(manifest)
    assert data["name"] == "Clerk"
    assert [[s["input"] for s in each["steps"]] for each in data["scenarios"]] == [texts, ["again"]]
    assert data["scenarios"][0]["steps"][0]["graders"] == [
        {"type": "text_match", "field": "public_output", "condition": "equals", "value": "1: no"},
        {
            "type": "tool_usage",
            "tool_name": "look_up",
            "arguments": {"text": "no", "day": "2030-01-02"},
        },
    ]


def test_the_manifest_fails_an_agent_that_has_changed():
    manifest = ecp_manifest(recorded(request("initialize"), "leak"), None)
    program(AGENT.replace("now.", "later.").replace("2030", "2031"))
    assert evaluate(manifest, exit_code=2)["passed"] == 0


@pytest.mark.parametrize(("text", "reason"), [("fail", "did not succeed"), (SECRET, "masked")])
def test_a_scenario_ends_before_a_step_that_cannot_pass_and_says_so(text, reason):
    manifest = ecp_manifest(recorded("one", text, "three"), "./agent")
    assert manifest.startswith("# Step 3 ") and reason in manifest.splitlines()[0]
    data = yaml.safe_load(manifest)
    assert data["target"] == "./agent"
    assert [each["input"] for each in data["scenarios"][0]["steps"]] == ["one"]


@pytest.mark.parametrize(
    ("messages", "remedy"),
    [([request("initialize")], "ecp run"), (["fail"], "Mend the agent"), (["one"], "--target")],
)
def test_a_run_that_gives_no_manifest_gets_a_remedy(messages, remedy):
    with pytest.raises(RunFolderError, match=remedy):
        ecp_manifest(recorded(*messages), None)


@pytest.mark.anyio
async def test_scenarios_that_share_a_session_stay_apart():
    class Agent:
        @ecp.on_step
        def step(self, text):
            return text

    app = ecp.asgi_app(Agent())
    async with acp.session() as session:
        await ask(app, [request("initialize"), step("a"), request("initialize"), step("b")])
    scenarios = yaml.safe_load(ecp_manifest(load_run(session.path), "t"))["scenarios"]
    assert [[s["input"] for s in each["steps"]] for each in scenarios] == [["a"], ["b"]]
