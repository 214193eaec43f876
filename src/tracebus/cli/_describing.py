"""The parts of a line about a run or a step, which ``show`` and ``tail`` share."""

from tracebus.cli._terminal import paint, paint_status
from tracebus.store import Run, Step, counted, format_duration, format_usage, printable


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
    return f"{paint(f'#{step.step_id}', dim=True)} {phase}{paint(printable(step.name), bold=True)}"


def outcome_of(step: Step, *, unsaid: str = "") -> str:
    """The status is left out if it is *unsaid*, or repeats the phase."""
    return joined(
        "" if step.status in (unsaid, step.phase) else paint_status(step.status),
        paint(format_duration(step.duration_ms), dim=True),
        printable(step.model or ""),
        format_usage(step.usage),
        paint(printable(step.error or ""), "red"),
    )
