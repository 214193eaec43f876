"""Hooks into other libraries, a file for each."""

from importlib import import_module
from typing import Any

from tracebus.integrations._asgi import ASGIMiddleware
from tracebus.integrations._hooks import hook_library, is_instrumented
from tracebus.integrations._http._client_call import unrecorded
from tracebus.integrations._input import showing_prompt
from tracebus.integrations._instrument import instrument, uninstrument


def tool_hook(framework: str) -> Any:
    """The ``ToolHook`` in the file that bears the name of *framework*, which is loaded now."""
    return import_module(f"{__name__}._{framework}").hook
