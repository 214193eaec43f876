"""What a run's page says of the run as a whole."""

import heapq
import shlex
from collections import defaultdict
from functools import partial
from typing import Any

from tracebus import store
from tracebus.analysis import Analysis, analyze_run, step_cost
from tracebus.programs import stored_program
from tracebus.viewer._folder import address_name
from tracebus.viewer._values import UNREADABLE, packet, problem

_MOST_FINDINGS = 200
_MOST_RANKED = 5
_SETTINGS = ("agent_version", "llm", "seed", "tools", "tags", "termination_reason", "metadata")


def heading(name: str, run: store.Run, faults: list[str]) -> dict[str, Any]:
    status = run.status
    if faults or (run.meta.get("truncated") and status == "success"):
        status = "damaged" if faults else "incomplete"
    origin = store.replay_origin(run)
    return {
        "name": name,
        "id": store.printable(run.id),
        "status": store.printable(status),
        "start": run.start_time and run.start_time.timestamp() * 1000,
        "duration": run.duration_ms,
        "tokens": run.usage.total_tokens,
        "agent": store.printable(run.meta.get("agent_version") or ""),
        "error": run.error and store.printable(run.error, 500),
        "replay_of": origin and {"id": store.printable(origin), "name": address_name(origin)},
    }


def settings_of(run: store.Run) -> dict[str, Any]:
    """They are sent at each poll, so a large one is cut."""
    packets = {key: packet(partial(run.meta.get, key)) for key in _SETTINGS if run.meta.get(key)}
    return {
        key: sent.get("value") or sent.get("problem") or f"{sent['preview']}… (see meta.json)"
        for key, sent in packets.items()
    }


def overview(run: store.Run, where: list[str]) -> dict[str, Any]:
    """*where* are the words that tell a command in which folder the run is."""
    try:
        analysis = analyze_run(run)
        ends = _ends(run, analysis.loaded.roots, where)
    except UNREADABLE as error:
        return problem(error) | {"findings": []}
    totals = analysis.totals
    # That a live run has not ended yet is plain from the page.
    findings = [f for f in analysis.findings if (f.kind, f.severity) != ("incomplete", "info")]
    costs = ((step.step_id, step_cost(step)) for step in analysis.loaded.steps)
    return {
        "findings": findings[:_MOST_FINDINGS],
        "left_out": max(0, len(findings) - _MOST_FINDINGS),
        "cost": str(totals.cost) if totals.tokens or totals.unmetered_calls else None,
        "costs": [
            (id, cost.known_usd, cost.usd is None or cost.estimated) for id, cost in costs if cost
        ],
        "costliest": [(c.step.step_id, c.tokens, str(c.cost)) for c in analysis.costliest],
        "snapshots": analysis.loaded.snapshot_ids,
        **_time_spent(analysis),
        **ends,
    }


def _time_spent(analysis: Analysis) -> dict[str, Any]:
    """By name, as many quick calls can outlast a slow one. Each sum names its slowest step."""
    by_name = defaultdict(list)
    for part in analysis.critical_path:
        by_name[part.step.name].append((part.own_ms, part.step.step_id))
    sums = [(max(own)[1], sum(ms for ms, _ in own), len(own)) for own in by_name.values()]
    return {
        "slowest": [
            each for each in heapq.nlargest(_MOST_RANKED, sums, key=lambda e: e[1]) if each[1]
        ],
        "outside_ms": analysis.outside_ms,
    }


def _ends(run: store.Run, roots: list[store.Step], where: list[str]) -> dict[str, Any]:
    """What went into the run, what came out, and the words by which a command runs it again."""
    program, entries = stored_program(run), store.entry_steps(roots)
    ends: dict[str, Any] = {}
    words = [run.path.name if run.path.name.startswith("run_") else f"./{run.path.name}", *where]
    rest = "" if program else " -- python agent.py"
    if program:
        ends["command"], ends["exit_code"] = shlex.join(program.command), program.exit_code
        ends["printed"] = packet(lambda: program.output, whole=True)
    if entries:
        first = entries[0]
        ends["entry"] = first.step_id
        ends["input"] = packet(lambda: first.input)
        if first.status == "success":
            ends["output"] = packet(lambda: store.entry_result(first))
        if not program:
            words, rest = [*words, f"--call={store.stored_call(first, store.CallHeader).entry}"], ""
    if program and store.replay_origin(run):  # Its page links to the recording, which has them.
        return {"ends": ends}
    # No control character may reach a terminal through the clipboard.
    arguments = shlex.join(store.printable(word, 1000) for word in words)
    return {"ends": ends, "again": {"arguments": arguments, "rest": rest}}
