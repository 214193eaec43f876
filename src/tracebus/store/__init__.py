"""The run folder: its format, its writer, and the one reader that every consumer uses.

The index and pruning need SQLite, which a recorded program should not have to load. So their names
load on first use.
"""

import importlib
from typing import TYPE_CHECKING

from tracebus.store._backlog import Backlog
from tracebus.store._call_record import CallHeader, CallKind, CallRecord, ChanceRecord, StreamRecord
from tracebus.store._contents import new_meta
from tracebus.store._damage import RunDamage, file_faults
from tracebus.store._disk import replace_file, sync
from tracebus.store._entries import agent_results, ecp_steps, entry_result, entry_steps
from tracebus.store._events import NAMESAKE_MARK, all_events, final_events, start_of, step_finished
from tracebus.store._facts import (
    has_failed,
    is_model_call,
    is_replayed,
    is_upstream,
    replay_notes,
    replay_origin,
    run_metadata,
    shown_name,
    step_reference,
    title,
)
from tracebus.store._finding import (
    Listing,
    RunFolders,
    find_run,
    find_step,
    list_runs,
    trace_directory,
)
from tracebus.store._following import RunFollower, RunRewritten
from tracebus.store._format import (
    FORMAT_VERSION,
    LABELS,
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
from tracebus.store._labels import (
    Label,
    checked_label,
    current_labels,
    label_history,
    label_of,
    label_value,
)
from tracebus.store._lines import parse_line, parse_time
from tracebus.store._pieces import marked_id, needed_by, read_piece
from tracebus.store._processes import is_forked_copy
from tracebus.store._program import OutputStretch, program_arguments, program_ending, program_name
from tracebus.store._records import run_record, step_record, whole_line
from tracebus.store._run import (
    Run,
    load_run,
    memory_in,
    snapshot_ids,
    stored_snapshot,
    stored_snapshots,
)
from tracebus.store._search import TextSearch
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
from tracebus.store._text import (
    abridged,
    counted,
    format_duration,
    format_usage,
    letters_of,
    printable,
)
from tracebus.store._tool_logs import ToolLogs
from tracebus.store._writer import FolderWriter, claim_folder, new_run_id

if TYPE_CHECKING:
    from tracebus.store._indexed import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        indexed = None if name.startswith("_") else importlib.import_module(f"{__name__}._indexed")
        if not hasattr(indexed, name) or indexed is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(indexed, name)
