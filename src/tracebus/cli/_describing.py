"""The parts of a line about a run or a step, which several commands share."""

import json
from collections.abc import Iterator

from tracebus.cli._folding import Folded, StretchFolder
from tracebus.cli._terminal import local_time, paint, paint_status
from tracebus.events import Usage
from tracebus.store import (
    Label,
    Run,
    RunFolderError,
    Step,
    counted,
    current_labels,
    format_duration,
    format_usage,
    has_failed,
    printable,
    replay_origin,
    shown_name,
    walk,
)

# Deeper steps are printed at this depth, or a long chain would take quadratic space.
_DEEPEST_INDENT = 100


def joined(*parts: str) -> str:
    return "  ".join(filter(None, parts))


def agent_of(run: Run) -> str:
    given = (run.meta.get(key) for key in ("agent_version", "llm"))
    return joined(*(printable(value) for value in given if value and value != "unknown"))


def totals_of(run: Run) -> str:
    steps = counted(run.step_count, "step")
    return joined(steps, format_duration(run.duration_ms), format_usage(run.usage))


def title_of(step: Step) -> str:
    phase = "" if step.name == step.phase else f"{printable(step.phase)} "
    name = paint(printable(shown_name(step)), bold=True)
    return f"{paint(f'#{step.step_id}', dim=True)} {phase}{name}"


def outcome_of(step: Step, *, unsaid: str = "") -> str:
    """The status is left out if it is *unsaid*, or repeats the phase."""
    return joined(
        "" if step.status in (unsaid, step.phase) else paint_status(step.status),
        paint(format_duration(step.duration_ms), dim=True),
        printable(step.model or ""),
        format_usage(step.usage),
        paint(printable(step.error or ""), "red"),
    )


def heading_of(run: Run) -> str:
    name = paint(printable(run.id), bold=True)
    origin = replay_origin(run)
    title = joined(name, paint_status(run.status), local_time(run.start_time), agent_of(run))
    lines = [joined(title, f"replay of {printable(origin)}" if origin else ""), totals_of(run)]
    lines += [paint(printable(run.error), "red")] if run.error else []
    try:
        lines += map(describe_label, current_labels(run.path).values())
    except RunFolderError as error:
        lines.append(paint(printable(error, 500), "red"))
    return "\n".join(lines)


def describe_label(label: Label) -> str:
    value = json.dumps(label.value, ensure_ascii=False)
    return joined(printable(f"{label.name}={value}"), paint(printable(label.note), dim=True))


def step_tree_lines(
    roots: list[Step], *, depth: int | None = None, only_failures: bool = False, fold: bool = True
) -> Iterator[str]:
    """*depth* counts the levels to show. With *only_failures*, their ancestors show too."""
    kept = failures_with_ancestors(roots) if only_failures else None
    folder = StretchFolder(roots) if fold else None

    def entries(
        siblings: list[Step], indent: str, level: int
    ) -> list[tuple[Step | Folded, str, int, bool]]:
        steps = [step for step in siblings if kept is None or step in kept]
        shown: list[Step | Folded] = [*(folder.fold(steps) if folder else steps)]
        return [(each, indent, level, each is shown[-1]) for each in reversed(shown)]

    pending = entries(roots, "", 1)
    while pending:
        entry, indent, level, is_last = pending.pop()
        branch = paint(indent + ("└─ " if is_last else "├─ "), dim=True)
        if isinstance(entry, Folded):
            yield branch + paint(_describe_folded(entry.steps), dim=True)
            continue
        line = joined(title_of(entry), outcome_of(entry, unsaid="success"))
        if level == depth and entry.children:
            inside = [step for step, _ in walk(entry.children)]
            failed = sum(map(has_failed, inside))
            note = f"{counted(len(inside), 'step')} inside" + f", {failed:,} failed" * bool(failed)
            line = joined(line, paint(f"({note})", dim=True))
        else:
            indent += ("   " if is_last else "│  ") * (level <= _DEEPEST_INDENT)
            pending += entries(entry.children, indent, level + 1)
        yield branch + line


def failures_with_ancestors(roots: list[Step]) -> set[Step]:
    kept: set[Step] = set()
    for step, _ in reversed(list(walk(roots))):
        went_wrong = has_failed(step) or step.status in ("unfinished", "retry")
        if went_wrong or not kept.isdisjoint(step.children):
            kept.add(step)
    return kept


def _describe_folded(steps: list[Step]) -> str:
    ids = f"#{steps[0].step_id} to #{steps[-1].step_id}"
    time = format_duration(sum(step.duration_ms or 0 for step in steps))
    usage = sum((step.usage for step, _ in walk(steps) if step.usage), Usage())
    return joined(f"... {len(steps):,} more like these, {ids}", time, format_usage(usage))
