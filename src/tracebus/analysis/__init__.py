"""What can be said of stored runs: differences, checks, findings and prices."""

from tracebus.analysis._analysis import Analysis, analyze_run
from tracebus.analysis._checks.assertions import Subject
from tracebus.analysis._checks.documents import CheckFileError
from tracebus.analysis._checks.parsing import Case, build_assertion, read_cases
from tracebus.analysis._checks.report import CheckReport, incompleteness, run_cases
from tracebus.analysis._diff.ignored import Ignored
from tracebus.analysis._diff.long_lists import ValueComparer
from tracebus.analysis._diff.runs import Row, RunDiff, diff_runs
from tracebus.analysis._diff.sequences import common_subsequence, gaps
from tracebus.analysis._diff.unrecorded import (
    NotCompared,
    describe_not_compared,
    equal_but_for_old_stand_ins,
    find_unrecorded,
)
from tracebus.analysis._diff.values import Change, describe_difference, find_changes, show_value
from tracebus.analysis._diff.words import split_at_changes
from tracebus.analysis._list_prices import have_prices
from tracebus.analysis._loaded import LoadedRun
from tracebus.analysis._manifest import ecp_manifest
from tracebus.analysis._many.case_reports import (
    comparison_junit,
    comparison_markdown,
    details_of,
    summary_of,
)
from tracebus.analysis._many.cases import CASE_KINDS, VersionComparison, compare_trials
from tracebus.analysis._many.evaluations import ReportError, runs_of_report
from tracebus.analysis._many.indexing import indexed_cost, latest_run, open_index
from tracebus.analysis._many.parquet import write_parquet
from tracebus.analysis._many.stats import STATS_QUERIES, Group, groups_by, run_stats
from tracebus.analysis._many.trials import COMPLETED, Trial, case_of, check_verdicts, read_trial
from tracebus.analysis._own_prices import PriceFileError, check_own_prices
from tracebus.analysis._prices import (
    INSTALL_HINT,
    Cost,
    format_usd,
    step_cost,
    total_cost,
)
