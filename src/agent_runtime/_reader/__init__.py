"""Driving an `agent-runtime` executable, ours or the Go one, as a subprocess."""

from .process import run_in_subprocess as run_in_subprocess
