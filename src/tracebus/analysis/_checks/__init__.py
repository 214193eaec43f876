"""Assertions about a run: the engine of ``tracebus check`` and ``tracebus.testing``.

``run_cases(Subject(run), read_cases(path))`` runs a YAML file and gives a :class:`CheckReport`.
"""

from tracebus.analysis._checks.parsing import build_assertion, read_cases
from tracebus.analysis._checks.report import CheckReport, incompleteness, run_cases
from tracebus.analysis._checks.subject import Subject
from tracebus.analysis._checks.yaml import CheckFileError

__all__ = [
    "CheckFileError",
    "CheckReport",
    "Subject",
    "build_assertion",
    "incompleteness",
    "read_cases",
    "run_cases",
]
