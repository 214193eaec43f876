"""`tracebus record`. It adds to the time of every recorded program, so it loads little."""

import os
import tempfile
from collections.abc import Sequence

from tracebus.programs._launch import (
    Launch,
    LaunchRequest,
    cannot_start,
    identity_of,
    say,
    why_unhooked,
)
from tracebus.programs._report import ProcessReports
from tracebus.programs._storing import store_program
from tracebus.programs._supervising import supervise

_MOST_RUNS_NAMED = 3


def record(command: Sequence[str], directory: str, tools: Sequence[str]) -> int:
    """Run and record *command*. Returns its exit code, or the negated signal that killed it."""
    request = recording_request(command, directory or _usual_directory(), tools)
    # The program's own sessions go there too.
    variables = {"TRACEBUS_DIR": request["directory"]} if directory else {}
    with tempfile.TemporaryDirectory(prefix="tracebus-record-") as scratch:
        launch = Launch(scratch, request)
        try:
            code = supervise(command, launch.environment(os.environ | variables), quiet=False)
        except OSError as error:
            say(cannot_start(command, error))
            return 127 if isinstance(error, FileNotFoundError) else 126  # As a shell does.
        reports = ProcessReports(launch.report())
    if not reports.processes:
        say(f"Nothing was recorded. {why_unhooked(command, reports.unhooked)}")
        return code
    try:
        runs = store_program(request, reports, code)
    except (OSError, ValueError) as error:
        say(f"The run cannot be stored ({error}). Choose another folder with --dir.")
        return code
    notes = reports.notes
    if reports.offered:
        from tracebus.programs._unheld import notes_on_tools  # It reads the runs, which takes time.

        notes += notes_on_tools(runs, reports.offered)
    for note in notes:
        say(note)
    names = [os.path.basename(path) for path in runs]
    more = f" and {len(names) - _MOST_RUNS_NAMED} more" if names[_MOST_RUNS_NAMED:] else ""
    say(
        f"Recorded {', '.join(names[:_MOST_RUNS_NAMED])}{more}. "
        f"Run it again offline: tracebus replay {_reference(runs[0])}"
    )
    return code


def recording_request(
    command: Sequence[str], directory: str, tools: Sequence[str]
) -> LaunchRequest:
    users_hash_seed = os.environ.get("PYTHONHASHSEED", "")
    return LaunchRequest(
        replay_of=None,
        command=list(command),
        working_directory=os.getcwd(),
        directory=os.path.abspath(os.path.expanduser(directory)),
        tools=list(tools),
        hash_seed=int(users_hash_seed) if users_hash_seed.isdecimal() else _draw_seed(),
        random_seed=_draw_seed(),
        stdout=identity_of(1),
        allows_unhooked=True,
    )


def _draw_seed() -> int:
    """Never 0, which would turn the randomising of hashes off."""
    return int.from_bytes(os.urandom(4)) or 1


def _usual_directory() -> str:
    return os.environ.get("TRACEBUS_DIR") or "traces"


def _reference(run: str) -> str:
    """The shortest way to name *run* in a command that is typed here."""
    if os.path.dirname(run) == os.path.abspath(_usual_directory()):
        return os.path.basename(run)
    return min(run, os.path.relpath(run), key=len)
