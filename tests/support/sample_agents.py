"""Small agents recorded with `acp`, and ways to resave or damage their runs."""

import codecs
import contextlib
import itertools
import json
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import acp
from tracebus import load_run
from tracebus.cli import main

UPSTREAM = Path(__file__).resolve().parents[3] / "shared" / "upstream-traces"
needs_upstream = pytest.mark.skipif(not UPSTREAM.is_dir(), reason="upstream's traces are absent")

_reply_numbers = itertools.count()


class Boom(Exception):
    pass


def record(program, *args):
    """An exception of *program* ends the run as a failure, and goes no further."""
    with contextlib.suppress(Boom, ExceptionGroup, TimeoutError), acp.session() as session:
        program(*args)
    return load_run(session.path)


def call(name, result="ok", /, **arguments):
    """One call of a tool. It raises *result* if that is an exception."""

    def tool(**kwargs):
        if isinstance(result, Exception):
            raise result
        return result

    return acp.tool(name)(tool)(**arguments)


def calls(*names):
    return record(lambda: [call(name) for name in names])


def attempts(name, failures, *, allowed=None):
    """A tool that fails *failures* times. The pauses between attempts are real."""
    left = iter(range(failures))

    @acp.tool(name, retry_policy=failures if allowed is None else allowed)
    def flaky():
        if next(left, None) is not None:
            raise Boom("busy")
        return "ok"

    return flaky()


def ask(prompt="hi", text="hello", *, model="gpt-4o", tokens=(1000, 100), cached=0, **message):
    """One model call, whose reply has a new id and time as a real one does."""

    @acp.llm_wrapper
    def chat(prompt):
        number = next(_reply_numbers)
        usage = tokens and {
            "prompt_tokens": tokens[0],
            "completion_tokens": tokens[1],
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        choices = [{"message": {"content": text, **message}}]
        return {"id": number, "created": number, "model": model, "choices": choices, "usage": usage}

    return chat(prompt)


def edit_lines(run, edit):
    """A copy of *run* whose steps.jsonl holds ``edit(lines)``, all as bytes."""
    copy = Path(shutil.copytree(run.path, f"copy_{next(_reply_numbers)}"))
    lines = (copy / "steps.jsonl").read_bytes().splitlines(keepends=True)
    (copy / "steps.jsonl").write_bytes(b"".join(edit(lines)))
    return load_run(copy)


def edit_meta(run, **fields):
    copy = edit_lines(run, list).path
    (copy / "meta.json").write_text(json.dumps(run.meta | fields), encoding="utf-8")
    return load_run(copy)


def retimed(run, **seconds):
    """A copy in which the steps, by name, have these starts and ends."""
    origin = datetime(2026, 1, 1, tzinfo=UTC)

    def retime(line):
        step = json.loads(line)
        start, end = seconds[step["name"]]
        step["timestamp"] = (origin + timedelta(seconds=start)).isoformat()
        step["duration_us"] = round((end - start) * 1e6)
        return json.dumps(step).encode() + b"\n"

    end = origin + timedelta(seconds=max(end for _, end in seconds.values()))
    copy = edit_lines(run, lambda lines: map(retime, lines))
    return edit_meta(copy, start_time=origin.isoformat(), end_time=end.isoformat())


def _spoil_snapshot(run, spoil):
    copy = edit_lines(run, list)
    spoil(copy.path / "snapshots" / "snap_001.json")
    return copy


def _with_output(run, output):
    def replace(line):
        return line.replace(b'"output":"ok"', b'"output":' + output)

    return edit_lines(run, lambda lines: map(replace, lines))


# Each needs a run of several steps, with a call of `call` and a snapshot that a step points to.
DAMAGE = {
    "unreadable line": lambda run: edit_lines(run, lambda lines: [b"{oops\n", *lines]),
    "missing line": lambda run: edit_lines(run, lambda lines: lines[1:]),
    "repeated line": lambda run: edit_lines(run, lambda lines: lines + lines[:1]),
    "torn last line": lambda run: edit_lines(run, lambda lines: [*lines[:-1], lines[-1][:30]]),
    "no lines": lambda run: edit_lines(run, lambda lines: []),
    "missing snapshot": lambda run: _spoil_snapshot(run, Path.unlink),
    "torn snapshot": lambda run: _spoil_snapshot(run, lambda path: path.write_text('{"memo')),
    "not UTF-8": lambda run: _with_output(run, '"café"'.encode("cp1252")),
    "missing blob": lambda run: _with_output(run, b'{"$blob":"blobs/a"},"blobs":[["output"]]'),
    "truncated": lambda run: edit_meta(run, truncated=True),
    "not ended": lambda run: edit_meta(run, status="active", end_time=None, step_count=0),
}

SAVED_AS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text,
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "empty lines": lambda text: b"\n" + text.replace(b"\n", b"\n\n") + b"  \n",
    "no final newline": lambda text: text.rstrip(b"\n"),
    "all of these": lambda text: codecs.BOM_UTF8 + b"\r\n" + text.replace(b"\n", b"\r\n\r\n"),
}


def resaved(run, save):
    copy = edit_lines(run, list).path
    for path in copy.rglob("*.json*"):
        path.write_bytes(save(path.read_bytes()))
    return load_run(copy)


def command(capsys, *arguments, exit_code=0):
    """Run the command in this process, and give what it printed."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", ["tracebus", *map(str, arguments)])
        main()
    printed = capsys.readouterr()
    assert ended.value.code == exit_code, printed
    return printed
