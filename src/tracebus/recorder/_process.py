"""What is process-wide: the default run, strict mode, and the end of runs at exit and fork."""

import atexit
import dataclasses
import os
import sys
import threading
from typing import Any

from tracebus.bus import shut_down
from tracebus.concurrency import block, inside_sink
from tracebus.recorder._recording import Recording, logger, open_recordings
from tracebus.recorder._replaying import active_replay
from tracebus.recorder._scope import Scope, current, innermost
from tracebus.recorder._settings import Settings
from tracebus.recorder._step import open_steps

_REASON_STATUSES = {"error": "failure", "failure": "failure", "stopped": "stopped"}

_pid = os.getpid()
_forked = False
_default: Recording | None = None
_default_lock = threading.RLock()
_strict = False
_warned_of_stray_step = False
_hooked_worker_pid: int | None = None
_error_before_init: BaseException | None = None


class _Spawned:
    """Travels with multiprocessing's settings, to tell a spawned worker that its parent records."""

    unrecorded = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _Spawned.arrive, (any(each.path for each in list(open_recordings)),)

    @staticmethod
    def arrive(parent_records: bool) -> "_Spawned":
        _Spawned.unrecorded = parent_records
        return _Spawned()


def find_scope() -> Scope | None:
    """The step or run that a new step belongs under. None outside any run, and inside a sink."""
    if inside_sink.get():
        return None
    scope = current.get()
    if scope is not None and scope.abandoned:
        scope = innermost()
    if scope is None or scope.recording.stopped:
        default = _default
        scope = default.root if default else None
    if (replay := active_replay()) and (scope is None or scope.recording.replay is not replay):
        scope = replay.own_scope(scope)
    if scope is None:
        return None
    if scope.recording.pid != _pid:
        hook_worker_exit()
        return scope.recording.continuation().root
    return scope


def scope_for(what: str) -> Scope | None:
    """Like :func:`find_scope`, but *what* going unrecorded by accident warns, or raises."""
    global _warned_of_stray_step
    scope = find_scope()
    if (
        scope is not None
        or not (_strict or open_recordings or _Spawned.unrecorded)
        or inside_sink.get()
    ):
        return scope
    # An evaluation reports its calls to the evaluator, with or without a folder.
    elsewhere = [r.settings for r in list(open_recordings) if r.path or r.settings.source == "ecp"]
    hint = (
        "A session is open in another thread or task: hand its context to a thread pool with "
        "acp.bind(function)."
        if elsewhere
        else "Call acp.init() first, or open an acp.session()."
    )
    if _Spawned.unrecorded and not (elsewhere or _strict or _warned_of_stray_step):
        _warned_of_stray_step = True
        logger.warning(
            "tracebus did not record %r: a worker that is spawned, not forked, has no run. Call "
            "acp.init in the pool's initializer.",
            what,
        )
    if _strict or any(settings.strict for settings in elsewhere):
        raise RuntimeError(f"There is no active run to record {what!r} in. {hint}")
    if elsewhere and not _warned_of_stray_step:
        _warned_of_stray_step = True
        logger.warning("tracebus did not record %r, which ran outside any run. %s", what, hint)
    return None


def start_default(settings: Settings) -> None:
    """Open the run that any thread finds, in place of the previous one."""
    global _default, _strict, _error_before_init
    with _default_lock:
        if (previous := _default) and previous.pid == _pid:
            if previous.settings.strict:
                raise RuntimeError(
                    f"The run {previous.id} is still open, and strict mode is on. Call acp.stop() "
                    "before the next acp.init()."
                )
            _stop(previous, "restarted")
        if hook_worker_exit() and settings.durability == "batch":
            settings = dataclasses.replace(settings, durability="step")
        _default = recording = Recording(settings)
        _strict = settings.strict
        _error_before_init = getattr(sys, "last_value", None)
    current.set(recording.root)
    block(recording.lines_written())
    recording.raise_if_broken()


def stop_current(reason: str) -> None:
    """Close the run that ``init`` or a session opened for this code."""
    scope = innermost()
    recording = scope.recording if scope else None
    if not recording or recording.stopped or recording.settings.source != "acp":
        recording = _default
    if recording:
        _stop(recording, reason)
        recording.raise_if_broken()
    elif _strict:
        raise RuntimeError("There is no active run to stop. Call acp.init() first.")


def stop_if_default(recording: Recording, reason: str) -> None:
    if recording is _default:
        _stop(recording, reason)


def _stop(recording: Recording, reason: str) -> None:
    global _default
    recording.stopped = True
    if _default is recording:
        _default = None
    status = _REASON_STATUSES.get(str(reason).lower(), "success")
    block(recording.finish(status, reason=None if reason == "success" else reason))


def hook_worker_exit() -> bool:
    """Whether this is a forked child or a pool's worker, which may never run ``atexit``."""
    global _hooked_worker_pid
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing:
        multiprocessing.current_process()._config.setdefault("tracebus", _Spawned())
    if not (multiprocessing and multiprocessing.parent_process()):
        return _forked
    if _hooked_worker_pid != _pid:
        _hooked_worker_pid = _pid
        from multiprocessing.util import Finalize

        Finalize(None, _finish_worker, exitpriority=0)
    return True


def _finish_worker() -> None:
    _finish_everything()
    shut_down()


@atexit.register  # After the bus registered its own handler, so this runs before that one.
def _finish_everything() -> None:
    # The interpreter sets last_value when it prints an uncaught exception.
    error = getattr(sys, "last_value", None)
    if error is _error_before_init or hasattr(sys, "ps1"):  # A prompt survives its errors.
        error = None
    for step in reversed(list(open_steps)):
        step.metadata["open_at_exit"] = True
        step.finish("cancelled", wait=False)
    endings = []
    for recording in list(open_recordings):
        recording.waits_for_steps = True  # For the steps of later exit handlers.
        if error is not None:
            endings.append(recording.finish("failure", error=error))
        elif recording is _default or recording.is_continuation or recording.replay:
            endings.append(recording.finish("success"))
        else:
            endings.append(recording.finish("stopped", reason="exit"))
    for waits in endings:
        block(waits)


def _forget_parent() -> None:
    global _pid, _forked, _default_lock
    _pid, _forked, _default_lock = os.getpid(), True, threading.RLock()
    open_steps.clear()
    open_recordings.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
