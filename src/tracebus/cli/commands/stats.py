from enum import StrEnum
from typing import Annotated, Any

import typer

from tracebus import analysis, store
from tracebus.cli._filters import with_filters
from tracebus.cli._finding import ask_index
from tracebus.cli._options import DirectoryArgument, DirectoryOption, JsonOption, watched_folder
from tracebus.cli._terminal import complain, paint, print_json, print_table

_FIGURES = ("FAILED", "RATE", "MEDIAN", "P95", "TOKENS", "COST")


class By(StrEnum):
    DAY = "day"
    AGENT = "agent"
    MODEL = "model"
    TOOL = "tool"


@with_filters
def command(
    selection: store.Selection,
    directory: DirectoryArgument = None,
    by: Annotated[
        By, typer.Option(case_sensitive=False, help="What each row stands for.")
    ] = By.DAY,
    directory_option: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sum up runs: failures, time, tokens and cost, and the causes of failure.

    A replay counts as no run, and only its live calls cost anything. By model or tool, the figures
    are those of the calls.

    \b
    Examples:
      tracebus stats --since 7d
      tracebus stats --by tool
      tracebus stats --since yesterday --until today --json
    """
    folder = watched_folder(directory, directory_option)
    grouping: Any = by.value
    stats = ask_index(folder, selection, lambda session: analysis.run_stats(session, grouping))
    if as_json:
        return print_json(stats.record())
    if not (stats.total.runs or stats.replays):
        return complain(f"No run in {folder} passes the filters.")
    of_runs = by in (By.DAY, By.AGENT)
    headings = (by.upper(), "RUNS" if of_runs else "CALLS", *_FIGURES)
    groups = [*stats.groups, *[stats.total] * (of_runs and len(stats.groups) > 1)]
    print_table(headings, list(map(_cells, groups)), numbers=headings[1:])
    if stats.total.undecided:
        count = store.counted(stats.total.undecided, "run")
        print(f"\nThe failure rate of runs leaves out {count}: not ended, or damaged.")
    if stats.replays:
        print(f"\nNot counted as runs: {store.counted(stats.replays, 'replay')}.")
    if stats.causes:
        print()
        rows = [(f"{c.runs:,}", store.printable(c.example), c.cause) for c in stats.causes]
        print_table(("FAILED", "EXAMPLE", "CAUSE"), rows, numbers=["FAILED"])
    if stats.other_causes:
        print(paint(f"and {store.counted(stats.other_causes, 'more cause')}", dim=True))
    if stats.total.input_tokens and not analysis.have_prices():
        complain(analysis.INSTALL_HINT)


def _cells(group: analysis.Group) -> tuple[str, ...]:
    tokens, rate = group.input_tokens + group.output_tokens, group.failure_rate
    return (
        store.printable(group.key, 60),
        f"{group.count:,}",
        f"{group.failures:,}",
        "" if rate is None else f"{rate:.1%}",
        store.format_duration(group.percentile(0.5)),
        store.format_duration(group.percentile(0.95)),
        f"{tokens:,}" if tokens else "",
        str(group.cost) if tokens or group.cost.unknown_models else "",
    )
