import contextlib
import sys
import time
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from tracebus.cli._folders import watched_folder
from tracebus.cli._options import DirectoryArgument, DirectoryOption
from tracebus.cli._terminal import complain, json_text, local_time, paint, paint_status
from tracebus.runs import Run, Step
from tracebus.runs.records import run_record, step_record
from tracebus.runs.text import counted, format_duration, format_usage, printable

if TYPE_CHECKING:
    from tracebus.cli._watching import News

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

    Given one run's folder, it follows that run and exits when the run ends.

    \b
    Examples:
      tracebus tail
      tracebus tail traces/run_a1b2c3d4 -n 50
      tracebus tail --json | jq 'select(.status == "failure")'
    """
    from tracebus.cli._watching import Watcher

    folder = watched_folder(directory or directory_option)
    watcher = Watcher(folder, last)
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


def _json_line(news: "News") -> str:
    if news.step:
        record = {"run_id": news.run.id} | step_record(news.step, values=False)
    else:
        record = run_record(news.run)
    return json_text({"event": news.kind} | record)


def _text_line(news: "News") -> str:
    run = news.run
    if news.step:
        moment, parts = _step_parts(news.step)
    else:
        moment, parts = _start_parts(run) if news.kind == "run_started" else _end_parts(run)
    clock = local_time(moment or datetime.now())[-8:]
    return "  ".join(filter(None, (paint(f"{clock}  {printable(run.id)}", dim=True), *parts)))


_Parts = tuple[datetime | None, list[str]]


def _start_parts(run: Run) -> _Parts:
    agent = (run.meta.get(key) for key in ("agent_version", "llm"))
    known = [printable(value) for value in agent if value and value != "unknown"]
    return run.start_time, [paint("started", bold=True), *known]


def _end_parts(run: Run) -> _Parts:
    return run.end_time, [
        paint("ended", bold=True),
        paint_status(run.status),
        counted(run.step_count, "step"),
        format_duration(run.duration_ms),
        format_usage(run.usage),
        paint(printable(run.error or ""), "red"),
    ]


def _step_parts(step: Step) -> _Parts:
    moment = None if step.status == "unfinished" else step.start_time
    with contextlib.suppress(OverflowError):
        moment = moment and moment + timedelta(milliseconds=step.duration_ms or 0)
    phase = "" if step.name == step.phase else f"{printable(step.phase)} "
    return moment, [
        f"{paint(f'#{step.step_id}', dim=True)} {phase}{paint(printable(step.name), bold=True)}",
        paint(f"in #{step.parent_id}", dim=True) if step.parent_id else "",
        "" if step.status == step.phase else paint_status(step.status),
        paint(format_duration(step.duration_ms), dim=True),
        printable(step.model or ""),
        format_usage(step.usage),
        paint(printable(step.error or ""), "red"),
    ]
