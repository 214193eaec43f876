import copy
import dataclasses
import datetime
import json
import re
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace as Thing

import pytest
from hypothesis import given, strategies as st
from recorded import run_program

import ecp
from ecp.adaptors import ECPCrewAIAdapter
from ecp.testing import (
    AdapterFixture,
    RecordedObject,
    diff_expected,
    rebuild,
    record,
    record_fixture,
    register_adapter,
    replay,
)
from ecp.testing.fixtures import iter_recorded_types

FIXTURES = Path(__file__).with_name("fixtures")
USAGE = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
CALL = {"name": "multiply", "arguments": {"a": 15, "b": 8}}


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    module = import_module("ecp.testing.replay")
    for name in ("CALL_SITES", "DRIVERS", "_factories"):
        monkeypatch.setattr(module, name, dict(getattr(module, name)))


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.json")), ids=lambda path: path.stem)
def test_files_of_the_upstream_sdk_replay(path):
    fixture = AdapterFixture.load(path)
    result = replay(fixture)
    assert (result["public_output"], result["tool_calls"]) == ("The answer is 120.", [CALL])
    assert result["usage"] == (None if fixture.adapter == "llama_index" else USAGE)
    assert diff_expected(fixture) == []
    assert fixture.save("deep/er/copy.json").read_bytes() == path.read_bytes()


def test_replay_needs_no_framework():
    done = run_program(f"""
        import pathlib, sys
        sys.modules.update(dict.fromkeys(["langchain_core", "pydantic", "crewai", "llama_index"]))
        from ecp.testing import AdapterFixture, diff_expected

        for path in pathlib.Path({str(FIXTURES)!r}).glob("*.json"):
            print(diff_expected(AdapterFixture.load(path)))
    """)
    assert done.stdout == "[]\n" * 6


def test_a_reshaped_response_is_a_difference():
    fixture = AdapterFixture.load(FIXTURES / "llama_index_dict_result.json")
    metadata = fixture.response["items"]["metadata"]["items"]
    fixture.expected["tool_calls"] = []
    assert diff_expected(fixture) == [f"tool_calls: expected [], got {[CALL]!r}"]
    metadata["renamed"] = metadata.pop("tool_calls")
    assert diff_expected(fixture) == []
    fixture.expected = {"tool_calls": [CALL]}
    assert diff_expected(fixture) == [f"tool_calls: expected {[CALL]!r}, got None"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_loads_as_editors_save_it(encoding):
    fixture = AdapterFixture("crewai", "é\ud800", "a", {})
    text = fixture.save("clean.json").read_text("utf-8").replace("{", '{"later": 1,', 1)
    Path("saved.json").write_text(text, encoding, newline="\r\n")
    assert AdapterFixture.load("saved.json") == fixture


@pytest.mark.parametrize(("text", "cause"), [("{", "not JSON"), ('{"input": ""}', "lacks adapter")])
def test_a_file_that_is_no_fixture_is_named(text, cause):
    Path("bad.json").write_text(text)
    with pytest.raises(ValueError, match=rf"bad\.json .*{cause}"):
        AdapterFixture.load("bad.json")


def test_an_unknown_adapter_lists_the_known_ones():
    known = "crewai, langchain, llama_index, pydantic_ai"
    with pytest.raises(ValueError, match=known):
        record_fixture("other", None, "x")
    with pytest.raises(ValueError, match=known):
        replay(AdapterFixture("other", "x", None, {}))


def test_a_recording_says_when_it_was_made_and_leaves_callables_out():
    options = {"name": "N", "input_mapper": str.upper, "run_kwargs": {"a": 1, "log": print}}
    crew = Thing(kickoff=lambda **_: "a")
    fixture = record_fixture("crewai", crew, "x", adapter_kwargs=options, description="d")
    saved = json.loads(fixture.save("fixture.json").read_bytes())
    assert saved["adapter_kwargs"] == {"name": "N", "run_kwargs": {"a": 1}}
    assert (saved["source"], saved["fixture_version"], saved["description"]) == (
        "recorded",
        "1",
        "d",
    )
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", saved["recorded_at"])


class Reply:
    def __init__(self):
        self.role, self._hidden, self.callback = "ai", 1, print

    @property
    def text(self):
        return "hello"

    @property
    def raw(self):
        raise OSError

    def usage(self):
        return (1, 2)

    def new_messages(self):
        raise OSError

    def model_dump(self):
        return {}


def test_an_object_is_recorded_and_rebuilt():
    payload = record({1: Reply()})
    assert payload["items"]["1"] == {
        "__kind__": "object",
        "type": "Reply",
        "attrs": {"role": "ai", "text": "hello"},
        "methods": {"usage": [1, 2]},
        "has_model_dump": True,
        "has_dict": False,
    }
    rebuilt = copy.deepcopy(rebuild(payload)["1"])
    assert isinstance(rebuilt, RecordedObject)
    assert vars(rebuilt) == rebuilt.model_dump() == {"role": "ai", "text": "hello"}
    assert rebuilt.usage() == [1, 2]
    assert not hasattr(rebuilt, "dict")


def test_text_dates_sets_and_bytes_survive():
    values = [datetime.date(2030, 1, 2), {2, 1}, b"\xff", Thing(a=Reply())]
    *simple, thing = rebuild(payload := json.loads(json.dumps(record(values))))
    assert (simple, str(thing)) == (values[:-1], str(values[-1]))
    assert list(iter_recorded_types(payload)) == ["SimpleNamespace", "Reply"]


def test_depth_is_limited():
    assert record([[1, ["x" * 300]]], max_depth=2) == [
        [1, {"__kind__": "truncated", "repr": "['" + "x" * 198}]
    ]


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["__kind__", "a"]), inner),
        max_leaves=8,
    )
)
def test_json_data_is_rebuilt_as_it_was(value):
    assert rebuild(record(value)) == value


@dataclasses.dataclass
class Own:
    client: object
    prefix: str = ""

    @ecp.on_step
    def answer(self, text):
        return ecp.Result(public_output=self.prefix + self.client.chat(text).text)


class OwnAsync(Own):
    async def answer(self, text):
        return (await self.client.chat(text)).text


class OwnCrew(ECPCrewAIAdapter):
    def step(self, text):
        return dataclasses.replace(super().step(text), status="paused")


async def chat_later(text):
    return Reply()


@pytest.mark.parametrize(
    ("factory", "method", "function", "options", "output"),
    [
        (Own, "chat", lambda text: Reply(), {"prefix": "> "}, "> hello"),
        (OwnAsync, "chat", chat_later, {}, "hello"),
        (OwnCrew, "kickoff", lambda inputs: Reply(), {}, "hello"),
    ],
)
def test_an_adaptor_of_ones_own_is_recorded_and_replayed(
    factory, method, function, options, output
):
    register_adapter("own", factory, method)
    fixture = record_fixture("own", Thing(**{method: function}), "x", adapter_kwargs=options)
    fixture = AdapterFixture.load(fixture.save("fixture.json"))
    assert (fixture.expected["public_output"], diff_expected(fixture)) == (output, [])
    fixture.response["attrs"]["text"] = "changed"
    assert [each.split(":")[0] for each in diff_expected(fixture)] == ["public_output"]


def test_a_method_deep_in_the_client_is_recorded_whatever_its_arguments():
    class Deep(Own):
        def answer(self, text):
            return self.client.chat.completions.create(method=text, config=Thing(heat=0)).text

    register_adapter("own", Deep, "chat.completions.create")
    client = Thing(chat=Thing(completions=Thing(create=lambda method, config: Reply())))
    fixture = record_fixture("own", client, "x")
    assert (fixture.expected["public_output"], diff_expected(fixture)) == ("hello", [])


def test_a_client_that_is_never_called_is_an_error():
    register_adapter("own", Own, "other")
    with pytest.raises(RuntimeError, match=r"other\(\) on its client 0 times"):
        record_fixture("own", Thing(chat=lambda text: Reply()), "x")


def test_a_recording_that_cannot_replay_says_so_at_once():
    register_adapter("own", lambda client: Thing(step=lambda text: client.chat()._hidden), "chat")
    with pytest.warns(UserWarning, match=r"does not replay clean.*_hidden"):
        record_fixture("own", Thing(chat=Reply), "x")


def test_a_total_counts_only_in_a_fixture_that_has_one():
    fixture = AdapterFixture.load(FIXTURES / "pydantic_ai_tool_call.json")
    fixture.expected = {"usage": {k: v for k, v in USAGE.items() if k != "total_tokens"}}
    assert diff_expected(fixture) == []
    for wrong in ("total_tokens", "input_tokens"):
        fixture.expected = {"usage": USAGE | {wrong: 1}}
        assert len(diff_expected(fixture)) == 1
