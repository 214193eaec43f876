"""Recording and replaying a whole program, which knows nothing of tracebus.

Two sides meet in a scratch folder (`_launch.py`). The *supervisor* writes a request there, starts
the command and waits. Each Python process of the program loads `startup/sitecustomize.py`, reads
the request, turns the hooks on, and appends what it has to report (`_inside.py`). At the end the
supervisor adds that to the run's folder (`_storing.py`).

Names load on first use, since each side is in a hurry and needs only its own.
"""

import importlib
from typing import TYPE_CHECKING

_FILE_OF = {
    "KeptProgram": "_testing",
    "ProgramUnderTest": "_testing",
    "ProgramError": "_launch",
    "ProgramResult": "_replay",
    "RecordedProgram": "_stored",
    "Rerun": "_rerunning",
    "RerunOptions": "_rerunning",
    "call_again": "_calling",
    "cases_by_program": "_cases",
    "describe_ending": "_supervising",
    "exit_with": "_supervising",
    "helpers_of": "_cases",
    "keep": "_keeping",
    "record": "_record",
    "refuse_replay": "_stored",
    "replay_call": "_replay",
    "replay_program": "_replay",
    "run_helped_by": "_cases",
    "runs_of_other_entries": "_entries",
    "start_inside": "_inside",
    "stored_program": "_stored",
}

if TYPE_CHECKING:
    from tracebus.programs._calling import call_again
    from tracebus.programs._cases import cases_by_program, helpers_of, run_helped_by
    from tracebus.programs._entries import runs_of_other_entries
    from tracebus.programs._inside import start_inside
    from tracebus.programs._keeping import keep
    from tracebus.programs._launch import ProgramError
    from tracebus.programs._record import record
    from tracebus.programs._replay import ProgramResult, replay_call, replay_program
    from tracebus.programs._rerunning import Rerun, RerunOptions
    from tracebus.programs._stored import RecordedProgram, refuse_replay, stored_program
    from tracebus.programs._supervising import describe_ending, exit_with
    from tracebus.programs._testing import KeptProgram, ProgramUnderTest
else:

    def __getattr__(name: str) -> object:
        if name not in _FILE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_FILE_OF[name]}"), name)
