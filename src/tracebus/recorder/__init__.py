"""Runs, steps and calls while they are recorded. Users reach it through ``tracebus``.

A producer joins the current run, or opens its own. It hands each call to ``perform``, and starts
any other step under an explicit parent::

    with joined_run("flow", trace_dir) as scope:
        step = OpenStep(scope, "act", name, inputs, source="flow").start()
        with step:
            step.output = perform(Call("tool", tool_name, arguments, source="flow"), run_the_tool)
        step.finish()  # Or step.fail(exception).

Values are frozen and masked here, and not at all for a run with no folder and no sink.
"""

from tracebus.recorder._binding import bind
from tracebus.recorder._call import Call, StepOptions
from tracebus.recorder._calls import Attempts, aperform, ask, begin, perform
from tracebus.recorder._chance import (
    BLOCK_LAYOUT,
    ChanceLog,
    TwisterState,
    numpy_state,
    random_state,
)
from tracebus.recorder._control_flow import is_control_flow
from tracebus.recorder._decorators import boundary, llm_wrapper, retry_block, tool
from tracebus.recorder._entry import entry, is_entry
from tracebus.recorder._interception import (
    INTERCEPTOR_VARIABLE,
    Interceptor,
    InterceptorError,
    SuppliedReply,
    active_interceptor,
    ask_to_run,
    current_interceptor,
    finders,
)
from tracebus.recorder._process import (
    find_scope,
    hook_worker_exit,
    open_run,
    output_listeners,
    stop_if_default,
    watch_process,
)
from tracebus.recorder._recording import Recording, mark_runs_instrumented
from tracebus.recorder._runs import init, label, session, session_settings, stop, update_memory
from tracebus.recorder._scope import Scope, innermost
from tracebus.recorder._session import Session, joined_run
from tracebus.recorder._settings import PathLike, Settings, directory_if_asked, resolve_masking
from tracebus.recorder._signatures import CallDescriber, decorated_identities
from tracebus.recorder._step import OpenStep
from tracebus.recorder._step_context import StepContext, step
from tracebus.recorder._streams import first_item
from tracebus.recorder._wrapping import tool_decoration
