"""The examples of the ACP SDK's documentation, with only their network calls replaced."""

import re
import stat
import sys
from datetime import datetime
from types import SimpleNamespace

import openai
import pytest
from recorded import only_folder, run_program

import acp


def test_initialization():
    run_program("""
        import acp

        acp.init(
            agent_version="v1.0.0",
            llm="gpt-4-turbo",
            seed=42,
            tools=["search", "calc"]
        )
    """)
    folder = only_folder()
    meta = folder.meta
    assert re.fullmatch("run_[0-9a-f]{8}", folder.path.name)
    assert list(meta.items())[:6] == [
        ("run_id", folder.path.name),
        ("agent_version", "v1.0.0"),
        ("llm", "gpt-4-turbo"),
        ("seed", 42),
        ("tools", ["search", "calc"]),
        ("status", "success"),
    ]
    assert (meta["step_count"], meta["truncated"], meta["format_version"]) == (0, False, 2)
    assert meta["start_time"].endswith("Z") and meta["end_time"].endswith("Z")
    assert datetime.fromisoformat(meta["start_time"]) <= datetime.fromisoformat(meta["end_time"])


def test_the_folder_exists_once_init_returns():
    assert acp.init() is None
    folder = only_folder()
    names = sorted(path.name for path in folder.path.iterdir())
    assert names == ["meta.json", "snapshots", "steps.jsonl", "tools"]
    meta = folder.meta
    assert (meta["agent_version"], meta["llm"], meta["seed"]) == ("0.0.1", "unknown", 42)
    assert (meta["tools"], meta["status"], meta["end_time"]) == ([], "active", None)
    assert sys.platform == "win32" or stat.S_IMODE(folder.path.stat().st_mode) == 0o700


def test_strict_mode():
    acp.init(agent_version="v1.0.0", llm="gpt-4", strict=True)
    acp.stop()
    with pytest.raises(RuntimeError, match="no active run"), acp.step("reason"):
        pass


def test_tool(finish):
    answers = [ConnectionError("reset"), TimeoutError("slow"), {"results": ["a"]}]

    def get(url):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return SimpleNamespace(json=lambda: answer)

    requests = SimpleNamespace(get=get)

    @acp.tool(name="web_search", retry_policy=2)
    def search(query: str, max_results: int = 10) -> dict:
        response = requests.get(f"https://api.search.com?q={query}")
        return response.json()

    assert search("cats") == {"results": ["a"]}
    folder = finish()
    assert folder.column("step_id", "phase", "status", "name") == [
        (1, "retry", "retry", "web_search"),
        (2, "retry", "retry", "web_search"),
        (3, "tool", "success", "web_search"),
    ]
    assert folder.column("input") == [{"query": "cats", "max_results": 10}] * 3
    assert folder.column("output") == [None, None, {"results": ["a"]}]
    assert folder.steps[2]["metadata"] == {"attempt": 3, "max_attempts": 3, "retry_of": 2}


def test_llm_wrapper(finish, model_server, monkeypatch):
    model_server.play([{"text": "Sunny."}])
    base_url = model_server.base_urls()["OPENAI_BASE_URL"]
    client = openai.OpenAI(base_url=base_url, api_key="dummy-openai-key")
    monkeypatch.setattr(openai, "ChatCompletion", client.chat.completions)

    @acp.llm_wrapper
    def call_gpt(messages: list, temperature: float = 0.7) -> str:
        response = openai.ChatCompletion.create(
            model="gpt-4", messages=messages, temperature=temperature
        )
        return response.choices[0].message.content

    messages = [
        {"role": "system", "content": "You are a helpful assistant."},
        {"role": "user", "content": "What's the weather like?"},
    ]
    with client:
        assert call_gpt(messages) == "Sunny."
    step = finish().step("call_gpt")
    assert (step["phase"], step["status"]) == ("reason", "success")
    assert step["input"] == {"messages": messages, "temperature": 0.7}
    assert step["output"] == {"text": "Sunny."}
    assert step["duration_us"] > 0


@pytest.mark.parametrize(("thought", "status"), [("go left", "success"), (None, "failure")])
def test_step_context(finish, thought, status):
    with acp.step("reason", input_data={"source": "user_query"}) as ctx:
        ctx.set_output("thought", thought)
        ctx.set_output("confidence", 0.85)
        ctx.add_metadata("depth", 2)
        if thought is None:
            ctx.set_status("failure")
        else:
            ctx.set_status("success")

    (step,) = finish().steps
    assert list(step)[:8] == [
        "step_id",
        "phase",
        "status",
        "timestamp",
        "input",
        "output",
        "snapshot_id",
        "duration_ms",
    ]
    assert (step["step_id"], step["phase"], step["status"]) == (1, "reason", status)
    assert step["input"] == {"source": "user_query"}
    assert step["output"] == {"thought": thought, "confidence": 0.85}
    assert step["metadata"] == {"depth": 2}
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", step["timestamp"])
    assert type(step["duration_ms"]) is int


def test_every_documented_phase_and_status_is_known(finish, caplog):
    phases = ["reason", "observe", "act", "memory", "retry", "terminate"]
    for phase, status in zip(phases, ["success", "failure", "retry"] * 2, strict=True):
        with acp.step(phase) as ctx:
            ctx.set_status(status)
    folder = finish()
    assert folder.column("phase") == folder.column("name") == phases
    assert not caplog.records


def test_state_management(finish):
    def call_llm(memory):
        return "4"

    memory = [{"role": "system", "content": "You are a helpful assistant."}]
    memory.append({"role": "user", "content": "What's 2+2?"})
    acp.update_memory(memory)
    with acp.step("reason") as ctx:
        response = call_llm(memory)
        ctx.set_output("response", response)
    memory.append({"role": "assistant", "content": response})
    acp.update_memory(memory)

    folder = finish()
    assert folder.column("snapshot_id") == ["snap_001"]
    assert folder.memory("snap_001") == memory[:2]
    assert folder.memory("snap_002") == memory


def test_artifact_structure(finish):
    with acp.step("reason"):
        acp.update_memory("one")
    acp.tool(name="search")(lambda: "raw text\n")()
    acp.update_memory({"two": 2})
    acp.tool(name="calc")(lambda: {"sum": 4})()

    folder = finish()
    files = {p.relative_to(folder.path).as_posix() for p in folder.path.rglob("*") if p.is_file()}
    assert files == {
        "meta.json",
        "steps.jsonl",
        "snapshots/snap_001.json",
        "snapshots/snap_002.json",
        "tools/search_001.log",
        "tools/calc_002.log",
    }
    assert (folder.path / "tools/search_001.log").read_text() == "raw text\n"
    assert (folder.path / "tools/calc_002.log").read_text() == '{"sum":4}'
    assert folder.column("snapshot_id") == [None, "snap_001", "snap_002"]
    assert folder.meta["step_count"] == 3
