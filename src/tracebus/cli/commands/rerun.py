import contextlib
import math
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from tracebus import analysis, store
from tracebus.cli import _comparing
from tracebus.cli._filters import with_filters
from tracebus.cli._finding import selected_paths
from tracebus.cli._options import (
    AllowOption,
    CallOption,
    CommandArgument,
    DirectoryOption,
    IgnoreOption,
    JsonOption,
    LiveOption,
    watched_folder,
)
from tracebus.cli._terminal import UserError, complain, progress
from tracebus.programs import (
    Rerun,
    RerunOptions,
    cases_by_program,
    helpers_of,
    runs_of_other_entries,
)
from tracebus.store import RunFolderError, load_run


class UnrecordedCalls(StrEnum):
    RAISE = "raise"
    NEAREST = "nearest"


@with_filters
def command(
    selection: store.Selection,
    program: CommandArgument = None,
    call: CallOption = None,
    live: LiveOption = None,
    on_miss: Annotated[
        UnrecordedCalls,
        typer.Option(case_sensitive=False, help="What a call with no recording does."),
    ] = UnrecordedCalls.RAISE,
    checks: _comparing.ChecksOption = None,
    scores: _comparing.ScoresOption = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="Start no case that may pass this.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, metavar="N", help="Cases at once. Default: 4 or more."),
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="For each case.")] = 600,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the replays. Default: one in traces-reruns."),
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Start over, even if a rerun was interrupted.")
    ] = False,
    ignore: IgnoreOption = None,
    allow: AllowOption = None,
    hold_back: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:NAME", help="A further function to hold back. Repeatable."),
    ] = None,
    markdown: _comparing.MarkdownOption = None,
    junit: _comparing.JUnitOption = None,
    show_all: _comparing.AllOption = False,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay runs against today's code, and compare. Exit 1 on a regression, 2 if it cannot tell.

    No tool runs: a call that has no recording stops its case. After an interruption, the same
    command goes on where it was.

    \b
    Examples:
      tracebus rerun --since yesterday
      tracebus rerun --call support:answer --live models --check tests.yaml --max-cost 5
    """
    if call and program:
        raise UserError("Give either --call or a command, not both.")
    if not all(map(math.isfinite, (timeout, max_cost or 0))):
        raise UserError("--timeout and --max-cost take a number.")
    tests = _comparing.read_checks(checks, markdown, junit)
    folder = watched_folder(None, directory)
    chosen = selected_paths(folder, replace(selection, with_replays=False))
    if call and (others := runs_of_other_entries(chosen, call)):
        complain(f"Leaving out {store.counted(len(others), 'run')} of other entry functions.")
        chosen = [path for path in chosen if path not in others]
    # A program is started once, for all of its runs.
    cases = {path: [path] for path in chosen} if call else cases_by_program(chosen)
    origins = list(cases)
    if not origins:
        raise UserError(f"No recording in {folder} passes the filters. `tracebus ls` lists them.")
    how: dict[str, Any] = {
        "live": live and live.value,
        "ignore": ignore or [],
        "allow": allow or [],
    }
    how |= {"on_miss": on_miss.value, "overrides": {}, "live_from": None, "strict": False}
    options = RerunOptions(
        call=call, command=program or [], tools=hold_back or [], replay=how, timeout=timeout
    )
    beside = store.RunFolders(folder).directory
    try:
        parent = beside.with_name(f"{beside.name}-reruns")
        rerun = Rerun(parent, out and out.absolute(), options, fresh=fresh)
    except OSError as error:
        raise UserError(f"The replays cannot be stored ({error}). Name another --out.") from error
    if rerun.cases:
        complain(f"Going on after {store.counted(len(rerun.cases), 'case')}; --fresh starts over.")
    with progress("Replaying", len(origins)) as done:
        early_end = rerun.run(origins, jobs or max(4, os.cpu_count() or 1), max_cost, done)

    a, b = _trials(rerun, cases, tests, with_helpers=not call)
    comparison = analysis.compare_trials((str(folder), str(rerun.folder)), a, b, scores or ())
    further = {"replays": str(rerun.folder), "spent_usd": rerun.cost.usd, "ended_early": early_end}
    _comparing.report(comparison, markdown, junit, show_all=show_all, as_json=as_json, **further)
    complain(f"The replays are in {rerun.folder}.")
    if early_end:
        complain(f"warning: not every case was run: {early_end}. The same command goes on.")
    raise typer.Exit(comparison.exit_code or (2 if early_end else 0))


def _trials(
    rerun: Rerun, cases: dict[Path, list[Path]], checks: list[analysis.Case], *, with_helpers: bool
) -> tuple[list[analysis.Trial], list[analysis.Trial]]:
    def read(path: Path) -> analysis.Trial:
        helpers = []
        with contextlib.suppress(RunFolderError):  # Its trial, or its replay, reports that.
            helpers = helpers_of(load_run(path), as_replayed=True) if with_helpers else []
        return analysis.read_trial(path, checks, helpers)

    a, b = list[analysis.Trial](), list[analysis.Trial]()
    runs = [(path, rerun.cases.get(str(first))) for first in cases for path in cases[first]]
    with progress("Judging", len(runs)) as done:
        for path, ended in runs:
            a.append(origin := read(path))
            if not origin.key.startswith("case "):
                origin.key = f"run {path}"  # Equal inputs may have met different tool results.
            if ended and (name := ended.replays.get(path.name)):
                b.append(replace(read(rerun.folder / name), key=origin.key, replay_of=None))
                if ended.is_as_recorded:
                    b[-1].outcome = origin.outcome
                elif path.name in ended.same_results:
                    b[-1].outcome = b[-1].outcome._replace(result=origin.outcome.result)
            elif ended:
                doubt = ended.problem or "The program did not open this run again."
                b.append(analysis.Trial("no replay", path, key=origin.key, doubts=[doubt]))
            done(len(a))
    return a, b
