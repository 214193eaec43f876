"""A run's page as one file that needs no server and no network."""

import base64
import hashlib
from collections.abc import Callable, Iterator
from html import escape

import msgspec

from tracebus.store import Run, RunFolderError
from tracebus.viewer import _run_page
from tracebus.viewer._memory import MemoryHistory
from tracebus.viewer._page import joined_modules, read_static, security_policy
from tracebus.viewer._summary import address_name

# Browsers hold the data as one string, and V8's strings end at 512 MiB.
MAX_DATA_BYTES = 400 * 2**20


def html_report(run: Run, progress: Callable[[int], None] = lambda done: None) -> bytes:
    """*progress* gets the number of steps written so far."""
    name = address_name(run.path.name)
    data = bytearray()
    for question, answer in _answers(name, run, progress):
        # JSON has "<" only inside strings, and without one no text can end the script element.
        data += msgspec.json.Encoder().encode_lines((question, answer)).replace(b"<", rb"\u003c")
        if len(data) > MAX_DATA_BYTES:
            raise RunFolderError(
                f"{run.id} holds more than {MAX_DATA_BYTES // 2**20} MiB, which is too much for a "
                "browser to open as one file. Use `tracebus view`, or --to markdown."
            )
    script, style = joined_modules(), read_static("style.css")
    policy = security_policy(script=_digest(script), style=_digest(style), connect="'none'")
    page = read_static("index.html").replace(
        "<title>", f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n    <title>'
    )
    page = page.replace(
        '<link rel="stylesheet" href="static/style.css">', f"<style>{style}</style>"
    )
    head, _, tail = page.partition('<script type="module" src="static/main.js"></script>')
    head += f'<script type="text/plain" id="recording" data-run="{escape(name)}">'
    return b"".join(
        (head.encode(), data, f'</script><script type="module">{script}</script>{tail}'.encode())
    )


def _answers(name: str, run: Run, progress: Callable[[int], None]) -> Iterator[tuple[str, object]]:
    """Each question that the page can ask, as its route and parameters, with the answer."""
    page = _run_page.RunPage(name, run)
    page.catch_up()
    run, history = page.run, MemoryHistory(run)
    yield "run", page.changes_since("")
    memories: set[str] = set()
    pairs: set[tuple[str, str]] = set()
    for done, step in enumerate(run.steps(), 1):
        described = _run_page.describe_step(step, history)
        yield f"step {step.step_id}", described
        for field, packet in described["values"].items():
            if "bytes" in packet:
                yield f"value {step.step_id} {field}", _run_page.step_value(step, field, whole=True)
        before, start, end = (described["memory"].get(key) for key in ("before", "start", "end"))
        memories.update(filter(None, [end or start]))
        pairs.update([(before, start)] if before else [], [(start or "", end)] if end else [])
        progress(done)
    for snapshot_id in sorted(memories):
        yield f"memory {snapshot_id}", (packet := _run_page.memory_value(run, snapshot_id))
        if "bytes" in packet:
            yield f"memory {snapshot_id} 1", _run_page.memory_value(run, snapshot_id, whole=True)
    for before, after in sorted(pairs):
        yield f"changes {before} {after}", _run_page.memory_changes(run, before, after)
    # Last, since it reads every value, and a run that is too large is refused before that.
    yield "analysis", page.analysis()


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
