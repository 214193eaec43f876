"""The page's files, as they are served, and as one file that needs no server and no network."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from itertools import pairwise
from pathlib import Path

import msgspec

from tracebus.store import Run, RunFolderError, load_run, snapshot_ids
from tracebus.viewer import _run_page
from tracebus.viewer._folder import address_name
from tracebus.viewer._memory import MemoryHistory
from tracebus.viewer._report_values import ReportValues

_STATIC = Path(__file__).with_name("static")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+\.js)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) (\w+))", re.MULTILINE)

# Browsers hold the data as one string, and V8's strings end at 512 MiB.
MAX_DATA_BYTES = 400 * 2**20


def joined_modules() -> str:
    """The modules as one script, each in a scope of its own, after those that it imports.

    An exported file cannot import modules, and one script also loads quicker.
    """
    bundled: dict[str, str] = {}

    def add(name: str) -> None:
        source = read_static(name)
        for _, needed in _IMPORT.findall(source):
            if needed not in bundled:
                add(needed)
        exports = ", ".join(exported for _, exported in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        bundled[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exports} }};\n}})();\n'

    add("main.js")
    return "const modules = {};\n" + "".join(bundled.values())


def read_static(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def security_policy(*, script: str, style: str, connect: str) -> str:
    """Trusted types with no policy make the browser refuse every way of parsing text as markup."""
    return (
        f"default-src 'none'; script-src {script}; style-src {style}; connect-src {connect}; "
        "img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )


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
    page = _run_page.RunPage(name, partial(load_run, run.path), where=[])
    page.catch_up()
    run, values = page.run, ReportValues()
    history = MemoryHistory(run, values.packet)
    yield "run", page.changes_since("")
    ids = snapshot_ids(run)
    memories = dict.fromkeys(ids)  # A step may name one that is missing.
    for done, step in enumerate(run.steps(), 1):
        described = page.describe(step, history)
        yield f"step {step.step_id}", described
        for field, packet in described["values"].items():
            if "bytes" in packet:
                whole = _run_page.step_value(step, field, values.packet, whole=True)
                yield f"value {step.step_id} {field}", whole
        yield from values.new_answers()
        memories[described["memory"].get("start")] = None
        progress(done)
    for snapshot_id in filter(None, memories):
        packet = history.value(snapshot_id)
        yield f"memory {snapshot_id}", packet
        if "bytes" in packet:
            yield f"memory {snapshot_id} 1", history.value(snapshot_id, whole=True)
        yield from values.new_answers()
    for before, after in pairwise(["", *ids]):
        yield f"changes {before} {after}", history.changes(before, after)
    # Last, since it reads every value, and a run that is too large is refused before that.
    yield "analysis", page.analysis()


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
