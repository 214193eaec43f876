import math
from typing import Annotated

import typer

from tracebus import store
from tracebus.cli._filters import with_filters
from tracebus.cli._finding import ask_index
from tracebus.cli._options import DirectoryOption, JsonOption, watched_folder
from tracebus.cli._terminal import UserError, print_json, print_table

_LONGEST_CELL = 120


@with_filters
def command(
    selection: store.Selection,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, in SQLite's SQL.")],
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Stop the query after this long.")
    ] = store.QUERY_SECONDS,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    if not math.isfinite(timeout):
        raise UserError("--timeout takes a number of seconds.")
    folder = watched_folder(None, directory)
    try:
        table = ask_index(folder, selection, lambda session: store.run_sql(session, query, timeout))
    except store.QueryError as error:
        raise UserError(str(error)) from None
    if as_json:
        return print_json(table.records())
    headings = [store.printable(name) for name in table.columns]
    numbers = [
        name
        for position, name in enumerate(headings)
        if not any(isinstance(row[position], str) for row in table.rows)
    ]
    print_table(headings, [tuple(map(_cell, row)) for row in table.rows], numbers=numbers)


command.__doc__ = f"""Query runs, steps and labels with read-only SQL.

\b
{store.TABLES_HELP}

\b
Examples:
  tracebus sql "SELECT name, count(*) FROM steps WHERE status = 'failure' GROUP BY 1"
  tracebus sql "SELECT sum(cost_usd) FROM runs" --since yesterday --until today
"""


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return "" if value is None else store.printable(value, _LONGEST_CELL)
