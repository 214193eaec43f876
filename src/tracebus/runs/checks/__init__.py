"""Assertions about a run: the engine of ``tracebus check`` and ``tracebus.testing``.

``run_cases(Subject(run), read_cases(path))`` runs a YAML file and gives a :class:`Report`.
"""

from tracebus.runs.checks._parsing import build_assertion, read_cases
from tracebus.runs.checks._report import Report, incompleteness, run_cases
from tracebus.runs.checks._subject import Subject
from tracebus.runs.checks._yaml import CheckFileError

__all__ = [
    "CheckFileError",
    "Report",
    "Subject",
    "build_assertion",
    "incompleteness",
    "read_cases",
    "run_cases",
]
