from pathlib import Path
from typing import Any

from tracebus import store
from tracebus.analysis import indexed_cost
from tracebus.cli._filters import with_filters
from tracebus.cli._finding import selected_rows
from tracebus.cli._options import DirectoryArgument, DirectoryOption, JsonOption, watched_folder
from tracebus.cli._terminal import complain, local_time, print_json, print_table

_HEADINGS = ("RUN", "STATUS", "STARTED", "DURATION", "STEPS", "TOKENS", "COST", "AGENT", "")
_NUMBER_COLUMNS = {"DURATION", "STEPS", "TOKENS", "COST"}


@with_filters
def command(
    selection: store.Selection,
    directory: DirectoryArgument = None,
    directory_option: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List runs, latest first. Tokens and cost leave out replayed calls.

    \b
    Examples:
      tracebus ls --limit 20
      tracebus ls --since yesterday --status failure --tool refund
      tracebus ls other/traces --json
    """
    folder = watched_folder(directory, directory_option)
    rows = selected_rows(folder, selection)
    if as_json:
        folders = store.RunFolders(folder)
        print_json([_record(row, folders) for row in rows])
    elif rows:
        print_table(_HEADINGS, list(map(_cells, rows)), numbers=_NUMBER_COLUMNS)
        for row in (row for row in rows if row.problem):
            state = "damaged" if row.status == "damaged" else "incomplete"
            complain(f"warning: {row.run_id} is {state}: {row.problem}")
    elif selection != store.Selection():
        complain(f"No run in {folder} passes the filters.")
    else:
        complain(f"There are no runs in {folder}. Record one with tracebus.session().")


def _record(row: store.RunRow, folders: store.RunFolders) -> dict[str, Any]:
    record = {"run_id": row.name, "path": str(Path(folders.directory, row.name))}
    try:
        run = folders.load(row.name)
        record = store.run_record(run)
    except store.RunFolderError as error:
        return record | {"status": "damaged", "problem": str(error)}
    cost = indexed_cost(row.cost_usd, row.cost_doubt)
    spent = {"tokens": row.tokens, "cost_usd": cost.usd, "cost": str(cost)}
    return record | spent | {"status": row.status, "problem": row.problem}


def _cells(row: store.RunRow) -> tuple[str, ...]:
    cost = indexed_cost(row.cost_usd, row.cost_doubt)
    return (
        store.printable(row.run_id),
        store.printable(row.status),
        "" if row.started is None else local_time(store.utc(row.started)),
        store.format_duration(row.duration_ms),
        "" if row.step_count is None else f"{row.step_count + row.open_steps:,}",
        f"{row.tokens:,}" if row.tokens else "",
        str(cost) if row.tokens or row.cost_doubt else "",
        store.printable(row.agent_version or "", limit=40),
        f"replay of {store.printable(row.replay_of, 40)}" if row.replay_of else "",
    )
