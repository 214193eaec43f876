"""What is process-wide: the default run, strict mode, and the end of runs at exit and fork.

Only ``init`` makes a run that every thread finds. Any other is found through the context, so one
request's steps cannot land in another's run. A forked child never writes to its parent's run.
"""

import atexit
import dataclasses
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol

from tracebus.bus import flush
from tracebus.concurrency import (
    block,
    inside_sink,
    is_uwsgi_master,
    notice_fork,
    reset_in_forked_child,
)
from tracebus.recorder._interception import (
    active_interceptor,
    current_interceptor,
    finders,
    install_requested,
)
from tracebus.recorder._recording import Recording, logger, open_recordings
from tracebus.recorder._scope import Scope, current, innermost
from tracebus.recorder._settings import Settings
from tracebus.recorder._step import open_steps
from tracebus.recorder._workers import hook_os_exit, hook_pool_exit, worker_error
from tracebus.store import is_forked_copy

_REASON_STATUSES = {"error": "failure", "failure": "failure", "stopped": "stopped"}

_pid = os.getpid()
_forked = False
_is_worker = False
# These are told of standard output that our own code writes past `sys.stdout`.
output_listeners: list[Callable[[bytes], None]] = []
# It forks without telling Python, so every step has to ask.
_UNDER_UWSGI = "uwsgi" in sys.modules
_default: Scope | None = None  # The top of the run that `init` opened.
_opening_lock = threading.RLock()
_strict = False
_warned_of_stray_step = False
_hooked_worker_pid: int | None = None
_error_before_init: BaseException | None = None


class ProcessWatcher(Protocol):
    """Under ``tracebus record``, it hears of every run, and no step is outside one."""

    def run_opened(self, recording: Recording) -> None: ...

    def own_run(self) -> Scope:
        """The run for the steps that lie in none of the program's own."""


_watcher: ProcessWatcher | None = None


def watch_process(watcher: ProcessWatcher) -> None:
    global _watcher
    _watcher = watcher


class _SpawnNote:
    """Travels with multiprocessing's settings, to tell a spawned worker that its parent records."""

    parent_records = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _SpawnNote.arrive, (any(each.path for each in list(open_recordings)),)

    @staticmethod
    def arrive(parent_records: bool) -> "_SpawnNote":
        _SpawnNote.parent_records = parent_records
        return _SpawnNote()


def open_run(
    settings: Settings, *, on_this_loop: bool = False, parent: Recording | None = None
) -> Scope:
    """Start a run, and return its top level. With *on_this_loop*, async sinks run on that loop."""
    hook_worker_exit()
    interceptor = active_interceptor()
    if interceptor and not parent:
        settings = interceptor.settings_for_run(settings)
    outer = innermost()
    recording = Recording(settings, on_this_loop=on_this_loop, parent=parent)
    if interceptor:
        recording.interceptor = interceptor
        interceptor.run_started(recording)
    if _watcher:
        _watcher.run_opened(recording)
    return Scope(recording, outer.watchers if outer else ())


def find_scope() -> Scope | None:
    """The step or run that a new step belongs under. None outside any run, and inside a sink."""
    if inside_sink.get():
        return None
    if _UNDER_UWSGI:
        notice_fork()
    scope = current.get()
    if scope is not None and scope.abandoned:
        scope = innermost()
    if scope is None or scope.recording.stopped:
        scope = _default
    interceptor = active_interceptor() if finders or current_interceptor.get() else None
    if interceptor and (scope is None or scope.recording.interceptor is not interceptor):
        scope = interceptor.scope_instead_of(scope)
    if scope is None and _watcher:
        scope = _watcher.own_run()
    if scope is not None and scope.recording.pid != _pid:
        return Scope(_continue_in_child(scope.recording), scope.watchers)
    return scope


def is_in_a_run() -> bool:
    """Whether the program has opened a run for this code. A replay's own run does not count."""
    scope = innermost()
    return _default is not None or not (scope is None or scope.recording.stopped)


def _continue_in_child(parent: Recording) -> Recording:
    """The child's run writes each step through, since pool workers are often ended abruptly."""
    with _opening_lock:
        if parent.continuation is None or parent.continuation.pid != _pid:
            settings = dataclasses.replace(
                parent.settings,
                metadata={**(parent.settings.metadata or {}), "forked_from": parent.id},
                durability="fsync" if parent.settings.durability == "fsync" else "step",
            )
            parent.continuation = open_run(settings, parent=parent).recording
        return parent.continuation


def report_stray_step(name: str) -> None:
    """*name* has no run. If that looks like an accident, warn once, or raise in strict mode."""
    global _warned_of_stray_step
    if not (_strict or open_recordings or _SpawnNote.parent_records) or inside_sink.get():
        return
    # An evaluation reports its calls to the evaluator, with or without a folder.
    elsewhere = [r.settings for r in list(open_recordings) if r.path or r.settings.source == "ecp"]
    if elsewhere:
        hint = (
            "A session is open in another thread or task: hand its context to a thread pool with "
            "tracebus.bind(function)."
        )
    elif _strict:
        hint = "Call tracebus.init() first, or open a tracebus.session()."
    elif _SpawnNote.parent_records:
        hint = (
            "A worker that is spawned, not forked, has none. Call tracebus.init in the pool's "
            "initializer."
        )
    else:
        return
    if _strict or any(settings.strict for settings in elsewhere):
        raise RuntimeError(f"There is no active run to record {name!r} in. {hint}")
    if not _warned_of_stray_step:
        _warned_of_stray_step = True
        logger.warning("tracebus did not record %r, which ran outside any run. %s", name, hint)


def start_default(settings: Settings) -> None:
    """Open the run that any thread finds, in place of the previous one."""
    global _default, _strict, _error_before_init
    notice_fork()
    with _opening_lock:
        previous = _default and _default.recording
        if previous and previous.pid == _pid:
            if previous.settings.strict:
                raise RuntimeError(
                    f"The run {previous.id} is still open, and strict mode is on. Call "
                    "tracebus.stop() before the next tracebus.init()."
                )
            _stop(previous, "restarted")
        if hook_worker_exit() and settings.durability == "batch":
            settings = dataclasses.replace(settings, durability="step")
        _default = top = open_run(settings)
        top.recording.lasts_until_exit = True
        _strict = settings.strict
        _error_before_init = getattr(sys, "last_value", None)
    current.set(top)
    block(top.recording.lines_written())
    if is_uwsgi_master():
        flush()  # The fork may be next, and must find no thread at work.
    top.recording.raise_if_broken()


def stop_current(reason: str) -> None:
    """Close the run that ``init`` or a session opened for this code."""
    notice_fork()
    scope = innermost()
    if not scope or scope.recording.stopped or scope.recording.settings.source != "acp":
        scope = _default
    if scope:
        _stop(scope.recording, reason)
        scope.recording.raise_if_broken()
    elif _strict:
        raise RuntimeError("There is no active run to stop. Call tracebus.init() first.")


def stop_if_default(recording: Recording, reason: str) -> None:
    if _default and _default.recording is recording:
        _stop(recording, reason)


def _stop(recording: Recording, reason: str) -> None:
    global _default
    recording.stopped = True
    if _default and _default.recording is recording:
        _default = None
    status = _REASON_STATUSES.get(str(reason).lower(), "success")
    block(recording.finish(status, reason=None if reason == "success" else reason))


def hook_worker_exit() -> bool:
    """Say whether this is a forked child or a pool's worker, which may never run ``atexit``.

    Its runs are then ended, and its sinks drained, by other hooks.
    """
    global _hooked_worker_pid, _is_worker
    notice_fork()
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing:
        multiprocessing.current_process()._config.setdefault("tracebus", _SpawnNote())
    if _hooked_worker_pid != _pid:
        _hooked_worker_pid = _pid
        _is_worker = hook_pool_exit(_finish_everything) or _forked
        if _forked or is_forked_copy():  # The fork may have come before our import.
            hook_os_exit(_finish_everything)
    return _is_worker


@atexit.register  # After the bus registered its own handler, so this runs before that one.
def _finish_everything() -> None:
    notice_fork()
    # The interpreter sets last_value when it prints an uncaught exception.
    error = getattr(sys, "last_value", None)
    if error is _error_before_init or hasattr(sys, "ps1"):  # A prompt survives its errors.
        error = None
    error = worker_error() if error is None else error
    for step in reversed(list(open_steps)):
        step.metadata = step.metadata | {"open_at_exit": True}
        step.finish("cancelled", wait=False)
    endings = []
    for recording in list(open_recordings):
        recording.waits_for_steps = True  # For the steps of later exit handlers.
        if error is not None:
            endings.append(recording.finish("failure", error=error))
        elif recording.lasts_until_exit:
            endings.append(recording.finish("success"))
        else:
            endings.append(recording.finish("stopped", reason="exit"))
    for waits in endings:
        block(waits)
    install_requested()  # Whoever asked for an interceptor hears from a process with no calls too.


@reset_in_forked_child
def _forget_parent() -> None:
    global _pid, _forked, _opening_lock
    _pid, _forked, _opening_lock = os.getpid(), True, threading.RLock()
    open_steps.clear()
    open_recordings.clear()
