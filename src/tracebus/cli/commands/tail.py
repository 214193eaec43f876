import contextlib
import sys
import time
from datetime import datetime, timedelta
from typing import Annotated

import typer

from tracebus.cli._describing import agent_of, joined, outcome_of, title_of, totals_of
from tracebus.cli._options import DirectoryArgument, DirectoryOption, watched_folder
from tracebus.cli._terminal import complain, json_text, local_time, paint, paint_status
from tracebus.cli._watching import FolderWatcher, News
from tracebus.store import Step, printable, run_record, step_record

_POLL_SECONDS = 0.1


def command(
    directory: DirectoryArgument = None,
    last: Annotated[
        int,
        typer.Option(
            "--last", "-n", min=0, metavar="N", help="Earlier steps to show of a run under way."
        ),
    ] = 10,
    directory_option: DirectoryOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON object on each line, for scripts.")
    ] = False,
) -> None:
    """Follow runs live, a line for each step, until Ctrl-C.

    Given one run's folder or the start of its id, it follows that run and exits when the run ends.

    \b
    Examples:
      tracebus tail
      tracebus tail a1b2 -n 50
      tracebus tail --json | jq 'select(.status == "failure")'
    """
    folder = watched_folder(directory, directory_option)
    watcher = FolderWatcher(folder, last)
    describe = _json_line if as_json else _text_line

    def catch_up() -> None:
        sys.stdout.writelines(f"{describe(news)}\n" for news in watcher.poll())
        sys.stdout.flush()

    with contextlib.suppress(KeyboardInterrupt):
        catch_up()
        if not watcher.finished:
            complain(f"Following {folder}. Ctrl-C stops.")
        while not watcher.finished:
            time.sleep(_POLL_SECONDS)
            catch_up()


def _json_line(news: News) -> str:
    if news.step:
        record = {"run_id": news.run.id} | step_record(news.step, values=False)
    else:
        record = run_record(news.run)
    return json_text({"event": news.kind} | record)


def _text_line(news: News) -> str:
    run, step = news.run, news.step
    if step:
        parent = paint(f"in #{step.parent_id}", dim=True) if step.parent_id else ""
        moment, text = _latest_moment(step), joined(title_of(step), parent, outcome_of(step))
    elif news.kind == "run_started":
        moment, text = run.start_time, joined(paint("started", bold=True), agent_of(run))
    else:
        error = paint(printable(run.error or ""), "red")
        moment = run.end_time
        text = joined(paint("ended", bold=True), paint_status(run.status), totals_of(run), error)
    clock = local_time(moment or datetime.now())[-8:]
    return joined(paint(f"{clock}  {printable(run.id)}", dim=True), text)


def _latest_moment(step: Step) -> datetime | None:
    if step.start_time and step.status != "unfinished":
        with contextlib.suppress(OverflowError):
            return (step.start_time + timedelta(milliseconds=step.duration_ms or 0)).astimezone()
    return None
