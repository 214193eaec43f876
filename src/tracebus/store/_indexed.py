"""The names of the store that load on first use."""

from tracebus.store._index.freshness import Progress
from tracebus.store._index.index import LATEST_FIRST, IndexSession, RunIndex
from tracebus.store._index.rows import RunRow
from tracebus.store._index.schema import EXACT, LOWER_BOUND, PARTLY_UNKNOWN, TABLES_HELP
from tracebus.store._index.selection import (
    FilterError,
    Selection,
    parse_age,
    parse_label,
    parse_moment,
    parse_status,
)
from tracebus.store._index.sql import SECONDS as QUERY_SECONDS, QueryError, Table, run_sql
from tracebus.store._pruning import PrunePlan, PruneRule, delete_runs, parse_size, plan_pruning

__all__ = [
    "EXACT",
    "LATEST_FIRST",
    "LOWER_BOUND",
    "PARTLY_UNKNOWN",
    "QUERY_SECONDS",
    "TABLES_HELP",
    "FilterError",
    "IndexSession",
    "Progress",
    "PrunePlan",
    "PruneRule",
    "QueryError",
    "RunIndex",
    "RunRow",
    "Selection",
    "Table",
    "delete_runs",
    "parse_age",
    "parse_label",
    "parse_moment",
    "parse_size",
    "parse_status",
    "plan_pruning",
    "run_sql",
]
