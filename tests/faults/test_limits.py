"""The limits of recording, bundles and checks, exceeded with little memory and time."""

import re
import sys
from pathlib import Path

import pytest
from bundles import call, each, node, write_bundle
from capped import capped, sparse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")


@pytest.mark.parametrize(
    ("value", "marker"),
    [
        ("functools.reduce(lambda x, _: [x], range(10**5), 0)", "nested too deeply"),
        ("functools.reduce(lambda x, _: [x, x], range(100), 0)", "too large"),
        ("[None] * 20_000_000", "too large"),
        ("'x' * 300 * 2**20", "too large"),
        ("['x' * 2**20] * 10**6", "too large"),
    ],
    ids=["nesting", "sharing", "members", "characters", "repeated text"],
)
def test_a_value_is_cut(value, marker):
    assert marker in capped(f"""
        import functools, acp, tracebus
        value = {value}
        with acp.session(tool_logs=False) as run:
            assert acp.tool(lambda: value)() is value
        (step,) = tracebus.load_run(run.path).steps()
        print(str(step.output)[-300:])
    """)


def test_an_endless_stream_is_cut():
    assert capped("""
        import acp, tracebus
        with acp.session(tool_logs=False) as run:
            pages = acp.tool(lambda: ([n, " " * 2**20] for n in range(4000)))
            assert sum(1 for _ in pages()) == 4000
        print(next(tracebus.load_run(run.path).steps()).output["items_cut"])
    """).split() == ["3936"]


def test_a_traceback_keeps_its_innermost_frames_and_nearest_exceptions():
    traceback = capped("""
        import contextlib, acp, tracebus

        def fail(depth):
            if depth:
                fail(depth - 1)
            error = None
            for number in range(10_000):
                cause, error = error, ValueError(number)
                error.__cause__ = cause
            raise error

        with acp.session() as run, contextlib.suppress(ValueError):
            acp.tool(fail)(500)
        print(next(tracebus.load_run(run.path).steps()).error.traceback)
    """)
    assert traceback.count("in fail\n") == 50
    assert re.findall(r"ValueError: (\d+)", traceback) == [str(9999 - n) for n in range(8)]


def test_a_stuck_sink_drops():
    assert capped("""
        import logging, threading, acp, tracebus
        from tracebus.recorder import joined_run
        logging.disable()
        stuck = tracebus.subscribe(lambda event: threading.Event().wait(), drain_timeout=0)
        with joined_run("flow"):
            for number in range(2000):
                acp.tool(len)(f"{number}." + "x" * 2**20)  # An equal text is queued once.
        print(stuck.statistics().dropped > 1900)
    """).split() == ["True"]


def nested(levels):
    return "[" * levels + "]" * levels


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("bundle file", "16 MiB"),
        ("input file", "256 MiB"),
        ("nested file", "128"),
        ("nested input", "128"),
        ("subflows", "depth"),
        ("nodes", "depth"),
        ("spreading recursion", "inside themselves"),
    ],
)
def test_a_bundle_is_refused(limit, words):
    nodes = {
        "subflows": {"again": node("subflow", flow="main@v1")},
        "nodes": {"again": each("again")},
        "spreading recursion": {"again": node("parallel", branches=dict.fromkeys("abc", "again"))},
    }.get(limit, {"step": call("echo")})
    bundle, inputs = write_bundle(nodes), '{"items": [1]}'
    if limit == "bundle file":
        sparse(bundle / "manifest.json")
    elif limit == "nested file":
        (bundle / "manifest.json").write_text(nested(10**6))
    elif limit == "input file":
        sparse("huge.pdf")
        inputs = '{"document": FileInput("huge.pdf")}'
    elif limit == "nested input":
        inputs = '{"deep": functools.reduce(lambda x, _: [x], range(10**5), 0)}'
    assert words in capped(f"""
        import functools
        from agent_runtime import FileInput, RunError, Runtime
        runtime = Runtime()
        runtime.tool("echo")(lambda: {{}})
        try:
            runtime.run("test.agent", {inputs})
        except (RunError, RuntimeError, TypeError) as error:
            assert not isinstance(error, RecursionError)
            print(error)
    """)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "1 MiB"),
        (nested(10**5), "100"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "values",
        ),
    ],
    ids=["size", "nesting", "aliases"],
)
def test_a_check_file_is_refused(text, words):
    Path("tests.yaml").write_text(text or "")
    if text is None:
        sparse("tests.yaml")
    source = """
        import sys, acp
        from tracebus.cli import main
        with acp.session() as run:
            sys.argv[1:] = ["check", run.id, "tests.yaml"]
        main()
    """
    assert words in capped(source, exit_code=2)
