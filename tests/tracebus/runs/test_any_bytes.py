"""Whatever has happened to a run's files, reading gives steps or a RunFolderError."""

import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from soak import rounds

import acp
import tracebus
from tracebus.store import run_record, step_record, walk

junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=5,
)
splices = st.sampled_from([b"\xff", b"1e999", b"\n", b'"', b"\\ud83d", b"9" * 5000, b"[", b""])
many = settings(
    max_examples=rounds(100, soak=5000), suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@pytest.fixture
def files():
    with acp.session() as run, acp.step("act", {"n": 1.5}):
        acp.update_memory(["fact"])
        acp.llm_wrapper(lambda: {"choices": [], "usage": {"prompt_tokens": 3}})()
    return {path: path.read_bytes() for path in sorted(run.path.rglob("*.json*"))}


def read_everything(files, path, content):
    for other, original in files.items():
        other.write_bytes(content if other == path else original)
    with contextlib.suppress(tracebus.RunFolderError):
        run = tracebus.load_run(next(Path("traces").iterdir()))
        json.dumps(run_record(run))
        for step, _ in walk(run.tree()):
            json.dumps([step_record(step), run.memory(step.snapshot_id)], allow_nan=False)


@many
@given(st.data())
def test_damaged_bytes(files, data):
    path = data.draw(st.sampled_from(list(files)))
    start = data.draw(st.integers(0, len(files[path])))
    end = start + data.draw(st.integers(0, 5))
    read_everything(files, path, files[path][:start] + data.draw(splices) + files[path][end:])


@many
@given(st.data(), junk, st.booleans())
def test_fields_of_the_wrong_type(files, data, value, upstream):
    path = data.draw(st.sampled_from(list(files)))
    record = json.loads(files[path].splitlines()[0] if path.suffix == ".jsonl" else files[path])
    record[data.draw(st.sampled_from([*record, "blobs"]))] = value
    if upstream:
        files = {p: text.replace(b'"format_version"', b'"other"') for p, text in files.items()}
    read_everything(files, path, json.dumps(record).encode())


@pytest.mark.parametrize("damage", [b'"\xff"', b"1e999"])
def test_a_value_that_cannot_be_decoded_is_named(files, damage):
    (path,) = [path for path in files if path.name == "steps.jsonl"]
    path.write_bytes(files[path].replace(b"1.5", damage))
    (step,) = tracebus.load_run(path.parent).tree()
    with pytest.raises(tracebus.RunFolderError, match="input of step 1"):
        _ = step.input
