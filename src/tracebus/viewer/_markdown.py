"""A compact account of a run, to paste into an issue or a model.

Recorded text appears only inside code spans and fences, where Markdown gives it no meaning.
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC
from typing import Any

from tracebus.analysis import Analysis, analyze_run
from tracebus.store import (
    Run,
    Step,
    counted,
    format_duration,
    format_usage,
    printable,
    step_reference,
    stored_split,
    walk,
)
from tracebus.values import Frozen, SharedItems, SplitJson, put_at, tree_of, whole
from tracebus.viewer._values import UNREADABLE

# These keep a report under the 65,536 characters that a GitHub issue takes.
_MOST_STEPS = 60
_MOST_FINDINGS = 10
_MOST_FAILURES = 3
_LINE_CHARACTERS = 160
_FAILURE_CHARACTERS = 1000
_TRACEBACK_LINES = 20
_DEEPEST_INDENT = 10


def markdown_report(run: Run) -> str:
    analysis = analyze_run(run)
    steps = list(walk(run.tree()))
    by_id = {step.step_id: step for step, _ in steps}
    flagged = [
        by_id[f.step_ids[0]] for f in analysis.findings if f.step_ids and f.step_ids[0] in by_id
    ]
    failures = list(dict.fromkeys(s for s in flagged if s.status not in ("success", "retry")))
    blocks = [
        f"# Run {_code(run.id)}",
        "\n".join(_facts(run, analysis)),
        *_findings(analysis),
        *(block for step in failures[:_MOST_FAILURES] for block in _failure(step)),
        *(["## Steps", _fenced(_tree(steps, flagged[:_MOST_FINDINGS]))] if steps else []),
    ]
    return "\n\n".join(blocks) + "\n"


def _facts(run: Run, analysis: Analysis) -> Iterator[str]:
    totals = analysis.totals
    yield f"- Status: {_code(run.status)}" + (
        f", with {_code(run.error, 500)}" if run.error else ""
    )
    for title, key in (("Agent", "agent_version"), ("Model", "llm")):
        if (value := run.meta.get(key)) and value != "unknown":
            yield f"- {title}: {_code(value)}"
    if run.start_time:
        yield f"- Started: {run.start_time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    extent = counted(totals.steps, "step"), format_duration(totals.duration_ms)
    yield f"- Work: {' in '.join(filter(None, extent))}"
    if totals.tokens:
        yield f"- Usage: {format_usage(totals.usage)}; cost {totals.cost}"


def _findings(analysis: Analysis) -> list[str]:
    lines = [
        f"- **{finding.severity}** {_code(finding.message, 500)}"
        for finding in analysis.findings[:_MOST_FINDINGS]
    ]
    if (more := len(analysis.findings) - _MOST_FINDINGS) > 0:
        lines.append(f"- and {more:,} more, which `tracebus analyze` lists")
    return ["## Findings", "\n".join(lines)] if lines else []


def _failure(step: Step) -> list[str]:
    lines = [f"input: {_value(step, 'input', _FAILURE_CHARACTERS) or 'none'}"]
    if step.error:
        traceback = (step.error.traceback or str(step.error)).splitlines()
        if len(traceback) > _TRACEBACK_LINES:  # The raising frames are last, before any causes.
            traceback[3 : 4 - _TRACEBACK_LINES] = ["  ..."]
        lines += ["", *(printable(line) for line in traceback)]
    return [f"## {_code(step_reference(step))}: {_code(step.status)}", _fenced(lines)]


def _tree(steps: list[tuple[Step, int]], flagged: list[Step]) -> list[str]:
    """Of a long run: the steps with findings and their parents, and then its two ends."""
    shown = {step.step_id for step in flagged} | {step.parent_id for step in flagged}
    room = (_MOST_STEPS - len(shown)) // 2 if len(steps) > _MOST_STEPS else _MOST_STEPS
    lines: list[str] = []
    skipped = 0
    for position, (step, depth) in enumerate(steps):
        if room <= position < len(steps) - room and step.step_id not in shown:
            skipped += 1
            continue
        indent = "  " * min(depth, _DEEPEST_INDENT)
        if skipped:
            lines.append(f"{indent}... {counted(skipped, 'step')} left out")
            skipped = 0
        lines += [indent + line for line in _step_lines(step)]
    return lines


def _step_lines(step: Step) -> Iterator[str]:
    parts = (
        step_reference(step),
        "" if step.status in ("success", step.phase) else printable(step.status, 20),
        format_duration(step.duration_ms),
        printable(step.model or "", 40),
        format_usage(step.usage),
    )
    yield "  ".join(filter(None, parts))
    if given := _value(step, "input", _LINE_CHARACTERS):
        yield f"  in: {given}"
    if step.error:
        yield f"  error: {_clipped(str(step.error), _LINE_CHARACTERS)}"
    elif result := _value(step, "output", _LINE_CHARACTERS):
        yield f"  out: {result}"


def _value(step: Step, field: str, limit: int) -> str:
    try:
        value = _ends_of(stored_split(step, field), limit)
    except UNREADABLE:
        return "(unreadable)"
    if isinstance(value, dict) and "text" in value and "response" in value:
        del value["response"]  # The provider's whole reply, of which the rest is the gist.
    return "" if value in (None, {}) else _clipped(json.dumps(value, ensure_ascii=False), limit)


def _ends_of(value: Frozen, limit: int) -> Any:
    """The value, less the middle of its shared lists, which would be clipped anyway."""
    tree = tree_of(value)
    for path, leaf in value.leaves.items() if isinstance(value, SplitJson) else ():
        if isinstance(leaf, SharedItems) and len(leaf.items) > limit:
            ends = leaf.items[: limit // 2] + leaf.items[-limit // 2 :]
            tree = put_at(tree, path, SharedItems(ends))
    return whole(tree)


def _clipped(text: str, limit: int) -> str:
    """Keeps both ends, since the news in a conversation is its last message."""
    text = printable(text if len(text) <= 2 * limit else text[:limit] + text[-limit:], 2 * limit)
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"


def _backticks(text: str, least: int) -> str:
    """More of them than *text* has in a row."""
    return "`" * max([least, *(len(row) + 1 for row in re.findall("`+", text))])


def _code(value: object, limit: int = 200) -> str:
    text = printable(value, limit) or " "
    ticks, space = _backticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _fenced(lines: list[str]) -> str:
    text = "\n".join(lines)
    fence = _backticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"
