"""The run folder: its format, its writer, and the one reader that every consumer uses."""

from tracebus.store._backlog import Backlog
from tracebus.store._call_record import CallHeader, CallKind, CallRecord, ChanceRecord, StreamRecord
from tracebus.store._contents import new_meta
from tracebus.store._damage import describe_unreadable, lost_shared_values, why_unreadable
from tracebus.store._disk import replace_file, sync
from tracebus.store._entries import entry_result, entry_steps
from tracebus.store._events import NAMESAKE_MARK, all_events, final_events, start_of, step_finished
from tracebus.store._facts import canonical_json, has_failed, is_model_call, label, title
from tracebus.store._finding import RunFolders, find_run, list_runs, trace_directory
from tracebus.store._following import RunFollower, RunRewritten
from tracebus.store._format import (
    FORMAT_VERSION,
    META,
    OPEN_STEPS,
    SHARED,
    SNAPSHOTS,
    STEPS,
    TOOLS,
    Meta,
    RunFolderError,
    StepLine,
    StepTotals,
    ValuePath,
    utc,
)
from tracebus.store._http_record import MAX_BODY_BYTES, HttpRecord
from tracebus.store._lines import parse_line, parse_time
from tracebus.store._pieces import marked_id, needed_by, read_piece
from tracebus.store._processes import is_forked_copy
from tracebus.store._program import program_ending
from tracebus.store._records import run_record, step_record, whole_line
from tracebus.store._run import (
    Run,
    load_run,
    memory_in,
    snapshot_ids,
    stored_snapshot,
    stored_snapshots,
)
from tracebus.store._shared import SharedContent
from tracebus.store._sharing import Compacted, Sharer
from tracebus.store._step import (
    Step,
    build_tree,
    stored_call,
    stored_json,
    stored_split,
    stored_tree,
    walk,
)
from tracebus.store._text import abridged, counted, format_duration, format_usage, printable
from tracebus.store._tool_logs import ToolLogs
from tracebus.store._writer import FolderWriter, claim_folder, new_run_id
