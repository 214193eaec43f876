"""The run folder: its format, and the one reader that every consumer uses."""

from tracebus.runs._finding import find_run, list_runs, trace_directory
from tracebus.runs._format import RunFolderError
from tracebus.runs._run import Run, load_run
from tracebus.runs._step import Step, walk

__all__ = [
    "Run",
    "RunFolderError",
    "Step",
    "find_run",
    "list_runs",
    "load_run",
    "trace_directory",
    "walk",
]
