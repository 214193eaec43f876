"""The run folder: its format, and the one reader that every consumer uses."""

from tracebus.runs._finding import find_run, list_runs, trace_directory
from tracebus.runs._format import RunFolderError
from tracebus.runs._lines import parse_time
from tracebus.runs._run import Run, load_run, stored_snapshots
from tracebus.runs._step import Step, build_tree, stored_json, walk

__all__ = [
    "Run",
    "RunFolderError",
    "Step",
    "build_tree",
    "find_run",
    "list_runs",
    "load_run",
    "parse_time",
    "stored_json",
    "stored_snapshots",
    "trace_directory",
    "walk",
]
