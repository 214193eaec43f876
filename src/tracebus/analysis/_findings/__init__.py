"""What went wrong in a run, and where its time and money went.

``analyze_run(run)`` gives an :class:`Analysis`, whose ``record()`` is plain data::

    {"run_id", "status", "steps", "duration_ms", "tokens", "usage", "unmetered_calls",
     "cost": {"usd", "known_usd", "unknown_models", "estimated", "text"},
     "findings": [{"kind", "severity", "message", "step_ids"}],
     "critical_path": [{"step_id", "phase", "name", "depth", "duration_ms", "own_ms"}],
     "costliest": [{"step_id", "phase", "name", "model", "tokens", "cost"}]}

A finding's ``kind`` is ``incomplete``, ``failure``, ``handled_failure``, ``retry_storm``,
``repeated_calls`` or ``memory_growth``, and they come in that order. Its ``severity`` is
``critical``, ``warning`` or ``info``. The first of its ``step_ids``, if it has any, is the step to
look at. A long run can have thousands of findings, and of steps on its critical path.
"""

from tracebus.analysis._findings.analysis import Analysis, analyze_run
from tracebus.analysis._findings.finding import Finding

__all__ = ["Analysis", "Finding", "analyze_run"]
