from typing import Annotated

import typer

from tracebus import store
from tracebus.cli._filters import with_filters
from tracebus.cli._finding import selected_rows
from tracebus.cli._options import (
    DirectoryArgument,
    DirectoryOption,
    JsonOption,
    MaxSizeOption,
    OlderThanOption,
    prune_rule,
    watched_folder,
)
from tracebus.cli._terminal import UserError, complain, counting, local_time, print_json, progress


@with_filters
def command(
    selection: store.Selection,
    directory: DirectoryArgument = None,
    older_than: OlderThanOption = None,
    max_size: MaxSizeOption = None,
    include_labelled: Annotated[
        bool,
        typer.Option("--include-labelled", "--include-labeled", help="Take labelled runs too."),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete them. Without it, none is.")] = False,
    directory_option: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the old runs that would go, and with --yes delete them.

    It leaves live runs, labelled runs, links and their targets, and whatever is no run.

    \b
    Examples:
      tracebus prune --older-than 30d
      tracebus prune --max-size 5GB --status success --yes
    """
    rule = prune_rule(older_than, max_size, labelled_too=include_labelled)
    if rule is None:
        raise UserError("Say what is to go, as in --older-than 30d or --max-size 5GB.")
    folder = watched_folder(directory, directory_option)
    only = None
    if selection != store.Selection():
        only = {row.name for row in selected_rows(folder, selection)}
    with counting("Measuring") as measured:
        plan = store.plan_pruning(folder, rule, only, measured)
    runs, problems = plan.doomed, list[str]()
    if yes:
        with progress("Deleting"):
            runs, problems = store.delete_runs(folder, rule, plan.doomed)
    size = sum(run.bytes for run in runs)
    if as_json:
        listed = [{"run_id": r.name, "ended": store.utc(r.ended), "bytes": r.bytes} for r in runs]
        print_json({"deleted": yes, "runs": listed, "bytes": size, "spared": plan.spared})
    else:
        for run in runs:
            ended = local_time(store.utc(run.ended))
            print(f"{store.printable(run.name)}  {ended}  {_size(run.bytes)}")
        total = f"{store.counted(len(runs), 'run')}, {_size(size)}"
        print(f"Deleted {total}." if yes else f"Would delete {total}. Add --yes to do so.")
        if plan.spared:
            print("Spared:", ", ".join(f"{count:,} {why}" for why, count in plan.spared.items()))
    if rule.max_bytes is not None and plan.bytes_left > rule.max_bytes:
        complain(f"warning: the runs that stay take {_size(plan.bytes_left)}, over --max-size.")
    for problem in problems:
        complain(f"error: {problem}")
    raise typer.Exit(2 if problems else 0)


def _size(count: int) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
