"""The run folder: its format, and the one reader that every consumer uses.

Readers import from here, and from the modules whose names have no underscore.
"""

from tracebus.runs._finding import RunFolders, find_run, list_runs, trace_directory
from tracebus.runs._following import RunFollower, RunRewritten
from tracebus.runs._format import RunFolderError
from tracebus.runs._lines import parse_time
from tracebus.runs._run import Run, load_run, snapshot_ids, stored_snapshot, stored_snapshots
from tracebus.runs._step import Step, build_tree, stored_json, walk

__all__ = [
    "Run",
    "RunFolderError",
    "RunFolders",
    "RunFollower",
    "RunRewritten",
    "Step",
    "build_tree",
    "find_run",
    "list_runs",
    "load_run",
    "parse_time",
    "snapshot_ids",
    "stored_json",
    "stored_snapshot",
    "stored_snapshots",
    "trace_directory",
    "walk",
]
