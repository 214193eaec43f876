import heapq
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from tracebus.analysis import INSTALL_HINT, Analysis, analyze_run, have_prices
from tracebus.cli._describing import joined
from tracebus.cli._finding import named_run
from tracebus.cli._options import DirectoryOption, JsonOption, RunArgument
from tracebus.cli._terminal import json_text, paint, paint_status, working
from tracebus.store import (
    abridged,
    counted,
    format_duration,
    format_usage,
    printable,
    step_reference,
)

_COLOURS = {"critical": "red", "warning": "yellow", "info": "cyan"}
_MOST_IDS = 8


def command(
    run: RunArgument = None,
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many entries each list shows.")
    ] = 5,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find where a failure began, wasted work, and where time and money went.

    \b
    Examples:
      tracebus analyze
      tracebus analyze a1b2 --top 20
      tracebus analyze traces/run_a1b2c3d4 --json
    """
    found = named_run(run, directory)
    with working("Analysing"):
        analysis = analyze_run(found, top=top)
    if as_json:
        print(json_text(analysis.record()))
        return
    for section in (_heading, _findings, _critical_path, _costs):
        sys.stdout.writelines(f"{line}\n" for line in section(analysis, top))


def _heading(analysis: Analysis, top: int) -> Iterator[str]:
    run, totals = analysis.run, analysis.totals
    yield f"{paint(printable(run.id), bold=True)}  {paint_status(run.status)}"
    yield joined(
        counted(totals.steps, "step"),
        format_duration(totals.duration_ms),
        format_usage(totals.usage),
        f"cost {totals.cost}" if totals.tokens or totals.unmetered_calls else "",
    )


def _findings(analysis: Analysis, top: int) -> Iterator[str]:
    yield "\n" + paint("Findings", bold=True)
    if not analysis.findings:
        yield "  none"
    for kind in dict.fromkeys(finding.kind for finding in analysis.findings):
        findings = [finding for finding in analysis.findings if finding.kind == kind]
        for finding in findings[:top]:
            severity = paint(finding.severity.ljust(8), _COLOURS[finding.severity])
            yield f"  {severity}  {finding.message}"
            if len(finding.step_ids) > 1:
                shown = abridged([f"#{step_id}" for step_id in finding.step_ids], _MOST_IDS)
                yield paint(f"{'':12}steps {shown}", dim=True)
        if len(findings) > top:
            yield f"{'':12}and {len(findings) - top:,} more like this; --top shows more"


def _critical_path(analysis: Analysis, top: int) -> Iterator[str]:
    path = analysis.critical_path
    timed = [position for position, part in enumerate(path) if part.own_ms]
    longest = heapq.nlargest(top, timed, key=lambda position: path[position].own_ms)
    whole = max(analysis.totals.duration_ms or 0, sum(part.own_ms for part in path))
    if not timed:
        return
    extent = f" (the {top} longest of {len(path):,} steps)" if len(timed) > top else ""
    yield "\n" + paint("Critical path", bold=True) + extent
    for part in (path[position] for position in sorted(longest)):
        own = " (its own time)" if part.step.children else ""
        own += " (until the next attempt)" if part.step.status == "retry" else ""
        share = part.own_ms / whole
        yield f"  {format_duration(part.own_ms):>10} {share:4.0%}  {step_reference(part.step)}{own}"
    if (outside := analysis.outside_ms) >= whole / 100:
        yield f"  {format_duration(outside):>10} {outside / whole:4.0%}  outside any step"


def _costs(analysis: Analysis, top: int) -> Iterator[str]:
    if analysis.costliest or analysis.totals.unmetered_calls:
        yield "\n" + paint("Costliest steps", bold=True)
    for call in analysis.costliest:
        model = printable(call.step.model or "unknown model")
        yield f"  {call.cost!s:>10} {call.tokens:>9,} tokens  {step_reference(call.step)}  {model}"
    if unmetered := analysis.totals.unmetered_calls:
        yield f"  {counted(unmetered, 'model call')} reported no tokens, so the cost is unknown."
    if analysis.costliest and not have_prices():
        yield f"  {INSTALL_HINT}"
