"""Runs and steps while they are recorded. Internal: the faces build on it.

A producer joins the current run, or opens its own, and starts steps under explicit parents::

    async with JoinedRun("flow", trace_dir) as scope:      # or plain `with`
        step = Step(scope, "act", name, inputs, source="flow").start()
        child = Step(step, "tool", tool_name, arguments, source="flow").start()
        with child:                # the current step, so that `acp` steps nest under it
            child.output = tool()
        child.finish()             # or child.fail(exception), child.finish("failure", ErrorInfo)
        step.notice("router_branch", {"target": target})
        step.finish()

Values are frozen and masked for the producer, and not at all while nobody hears the run
(``scope.recording.channel.heard``). Steps may start and finish on any thread. A producer that
keeps a run open across calls makes a ``Recording`` itself and enters ``Scope(recording)`` for each.
"""

import os

from tracebus.recorder._decorators import boundary, llm_wrapper, retry_block, tool
from tracebus.recorder._outputs import ModelOutput, Output
from tracebus.recorder._process import find_scope, stop_if_default
from tracebus.recorder._recording import Recording, logger
from tracebus.recorder._replaying import (
    GUARD_VARIABLE,
    REPLAY_VARIABLE,
    Remember,
    ReplayDivergence,
    ReplayError,
    active_replay,
    current_replay,
    open_replays,
    replay_for_call,
    replaying,
)
from tracebus.recorder._runs import bind, init, session, stop, update_memory
from tracebus.recorder._scope import Scope, Tally, innermost
from tracebus.recorder._session import JoinedRun, Session
from tracebus.recorder._settings import PathLike, Settings, directory_if_asked, resolve_masking
from tracebus.recorder._step import OpenStep
from tracebus.recorder._step_context import StepContext, step
from tracebus.recorder._streams import StreamStep, watch
from tracebus.recorder._wrapping import wrap

__all__ = [
    "GUARD_VARIABLE",
    "REPLAY_VARIABLE",
    "JoinedRun",
    "ModelOutput",
    "OpenStep",
    "Output",
    "PathLike",
    "Recording",
    "Remember",
    "ReplayDivergence",
    "ReplayError",
    "Scope",
    "Session",
    "Settings",
    "StepContext",
    "StreamStep",
    "Tally",
    "active_replay",
    "bind",
    "boundary",
    "current_replay",
    "directory_if_asked",
    "find_scope",
    "init",
    "innermost",
    "llm_wrapper",
    "logger",
    "open_replays",
    "replay_for_call",
    "replaying",
    "resolve_masking",
    "retry_block",
    "session",
    "step",
    "stop",
    "stop_if_default",
    "tool",
    "update_memory",
    "watch",
    "wrap",
]

if os.environ.get(REPLAY_VARIABLE):
    from tracebus.replayer import replay_this_program

    replay_this_program()
