import importlib.resources
import os
import runpy

from tracebus.cli._options import DirectoryOption
from tracebus.cli.commands import show
from tracebus.store import trace_directory


def command(directory: DirectoryOption = None) -> None:
    """Record a small agent and show its run. It needs no API key and no network.

    \b
    Examples:
      tracebus demo
      tracebus demo && tracebus view
    """
    os.environ["TRACEBUS_DIR"] = str(trace_directory(directory))
    script = importlib.resources.files("tracebus_demo") / "quote_agent.py"
    runpy.run_path(str(script), run_name="__main__")
    show.command(directory=directory)
