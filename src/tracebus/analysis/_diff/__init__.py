"""Comparing runs, and JSON values.

``diff_runs(left, right)`` aligns two runs and gives a :class:`RunDiff`. Its ``record()`` is plain
data for a side-by-side view::

    {"same": false, "first_divergence": 3,      # a position in rows, or null
     "left": {"run_id", "status", "steps", "duration_ms", "tokens", "cost", "gaps", ...},
     "right": {...},
     "delta": {"steps", "duration_ms", "tokens", "cost_usd"},
     "counts": {"same", "changed", "moved", "added", "removed"},
     "run_changes": [CHANGE],                   # status, error, final memory
     "rows": [{"kind": "changed", "depth": 1, "left": 4, "right": 5,    # step ids, or null
               "phase", "name", "reordered", "changes": [CHANGE]}]}

A CHANGE is ``{"path", "kind", "text", "left", "right"}``; ``record(values=False)`` leaves out the
last two, which may be large. To page, call ``record()`` on a slice of ``rows`` instead. Show each
side's ``gaps``: an incomplete run is never the ``same``.

``describe_difference(recorded, live)`` gives a short line for each changed path of two values.
"""

from tracebus.analysis._diff.behaviour import Ignored
from tracebus.analysis._diff.runs import Row, RunDiff, Side, diff_runs
from tracebus.analysis._diff.values import Change, describe_difference, find_changes, show_value
from tracebus.analysis._diff.words import split_at_changes

__all__ = [
    "Change",
    "Ignored",
    "Row",
    "RunDiff",
    "Side",
    "describe_difference",
    "diff_runs",
    "find_changes",
    "show_value",
    "split_at_changes",
]
