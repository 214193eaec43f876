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

from tracebus.recorder._freezing import freeze
from tracebus.recorder._instrumenting import instrument
from tracebus.recorder._masking import Masking
from tracebus.recorder._outputs import BoundaryOutput, ModelOutput
from tracebus.recorder._process import find_scope, scope_for, start_default, stop_current
from tracebus.recorder._recording import Recording
from tracebus.recorder._replaying import (
    REPLAY_VARIABLE,
    ReplayDivergence,
    ReplayError,
    active_replay,
    replay_for_call,
    replaying,
)
from tracebus.recorder._replies import Reply
from tracebus.recorder._scope import Scope, Watcher
from tracebus.recorder._session import JoinedRun, Session
from tracebus.recorder._settings import (
    Durability,
    PathLike,
    Settings,
    directory_if_asked,
    resolve_masking,
)
from tracebus.recorder._step import Step
from tracebus.recorder._wrapping import wrap

__all__ = [
    "BoundaryOutput",
    "Durability",
    "JoinedRun",
    "Masking",
    "ModelOutput",
    "PathLike",
    "Recording",
    "ReplayDivergence",
    "ReplayError",
    "Reply",
    "Scope",
    "Session",
    "Settings",
    "Step",
    "Watcher",
    "active_replay",
    "directory_if_asked",
    "find_scope",
    "freeze",
    "instrument",
    "replay_for_call",
    "replaying",
    "resolve_masking",
    "scope_for",
    "start_default",
    "stop_current",
    "wrap",
]

if os.environ.get(REPLAY_VARIABLE):
    from tracebus.recorder.replay._program import replay_this_program

    replay_this_program()
