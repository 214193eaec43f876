import os
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from tracebus import analysis, store
from tracebus.cli import _comparing
from tracebus.cli._filters import with_filters
from tracebus.cli._finding import selected_paths
from tracebus.cli._options import DirectoryOption, JsonOption
from tracebus.cli._terminal import UserError


@with_filters
def command(
    selection: store.Selection,
    first: Annotated[
        str, typer.Argument(metavar="A", help="The baseline: a folder, or an agent version.")
    ],
    second: Annotated[str, typer.Argument(metavar="B", help="What to compare with it.")],
    checks: _comparing.ChecksOption = None,
    scores: _comparing.ScoresOption = None,
    markdown: _comparing.MarkdownOption = None,
    junit: _comparing.JUnitOption = None,
    show_all: _comparing.AllOption = False,
    directory: DirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two sets of runs, case by case. Exit 1 on a regression, 2 if it cannot tell.

    Runs pair up by the `case` in their metadata, or else by their input. Their status, their
    labels and any checks say whether a case has regressed or is fixed.

    \b
    Examples:
      tracebus compare before/ after/
      tracebus compare v1 v2 --check tests.yaml --junit results.xml
    """
    tests = _comparing.read_checks(checks, markdown, junit)
    sides = [_paths(name, directory, selection) for name in (first, second)]
    a, b = (_comparing.read_trials(paths, tests) for paths in sides)
    comparison = analysis.compare_trials((first, second), a, b, scores or ())
    _comparing.report(comparison, markdown, junit, show_all=show_all, as_json=as_json)
    raise typer.Exit(comparison.exit_code)


def _paths(name: str, directory: Path | None, selection: store.Selection) -> list[Path]:
    path = Path(name).expanduser()
    is_folder = bool(name and os.path.isdir(path) and store.RunFolders(path).names())
    folder = store.trace_directory(directory)
    of_version = replace(selection, agents=(name,), with_replays=False)
    # With --dir, a name that could be either means the version in that folder.
    if (directory or not is_folder) and (paths := selected_paths(folder, of_version)):
        return paths
    if is_folder:
        return selected_paths(path, selection)
    raise UserError(
        f"{name!r} is neither a folder of runs nor the agent version of a chosen run in {folder}. "
        "`tracebus stats --by agent` lists the versions."
    )
