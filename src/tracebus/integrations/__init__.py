"""Hooks into other libraries, a file for each."""

from tracebus.integrations._asgi import ASGIMiddleware
from tracebus.integrations._escapes import (
    NETWORK_EVENTS,
    PROCESS_EVENTS,
    EscapeGuard,
    calling_line,
    listen_to_audit,
)
from tracebus.integrations._hand_written import offered_names
from tracebus.integrations._hooks import hook_library, is_instrumented
from tracebus.integrations._http._client_call import is_unrecorded, unrecorded
from tracebus.integrations._imports import when_imported
from tracebus.integrations._instrument import instrument, instrumented_meanwhile, uninstrument
from tracebus.integrations._ownership import is_programs_own
from tracebus.integrations._printing import is_output_compared
from tracebus.integrations._structure import HookRequest
from tracebus.integrations._tool_hooks import is_same_name
