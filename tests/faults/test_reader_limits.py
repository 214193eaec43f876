"""The limits of reading a run, exceeded with little memory and time."""

import json
import sys

import pytest
from capped import capped, sparse

import acp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")


def command(*arguments, exit_code=2):
    source = f"""
        import sys
        from tracebus.cli import main
        sys.argv[1:] = {[*map(str, arguments)]}
        main()
    """
    return capped(source, exit_code)


@pytest.fixture
def run():
    """Its step's input is a shared piece. Its output, a key that cannot be, is in a side file."""
    with acp.session(tool_logs=False) as session:
        acp.tool("read")(lambda text: {text: 1})("." * 2**22)
    return session.path


@pytest.mark.parametrize(
    ("pattern", "size", "words"),
    [
        ("meta.json", 8 * 2**30, "larger than 2 GiB"),
        ("meta.json", 2 * 2**30, "does not fit in memory"),
        ("steps.jsonl", 8 * 2**30, "a line of over 64 MiB"),
        ("blobs/*", 8 * 2**30, "larger than 2 GiB"),
    ],
)
def test_a_huge_file_is_named(run, pattern, size, words):
    (file,) = run.glob(pattern)
    sparse(file, size)
    said = command("show", run, "--json")
    assert words in said and file.name in said


@pytest.mark.parametrize(("paths", "field"), [("blobs", "output"), ("shared", "input")])
def test_a_line_that_names_one_large_value_again_and_again_is_refused(run, paths, field):
    step = json.loads((run / "steps.jsonl").read_text())
    ((_, *inside),) = step[paths]
    step[field] = [step[field]] * 1000
    step[paths] = [[field, index, *inside] for index in range(1000)]
    (run / "steps.jsonl").write_text(json.dumps(step) + "\n")
    assert "larger than 2 GiB" in command("show", run, "--json")


def test_a_run_too_large_for_one_page_is_refused(run):
    step = json.loads((run / "steps.jsonl").read_text())
    lines = [json.dumps(step | {"step_id": number}) + "\n" for number in range(1, 1001)]
    (run / "steps.jsonl").write_text("".join(lines))
    assert "more than 400 MiB" in command("export", run, "--to", "html")
    assert not list(run.parent.parent.glob("*.html"))
