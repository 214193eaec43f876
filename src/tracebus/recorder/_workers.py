"""Hearing of the end of a worker process, which mostly leaves without running ``atexit``.

- A worker of multiprocessing runs that module's finalizers.
- One of Celery sends a signal, and soon after that its parent terminates it.
- Any other forked child, such as one of billiard, RQ or socketserver, just calls ``os._exit``.

The workers of gunicorn and uWSGI do run ``atexit``.
"""

import os
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import NoReturn

from tracebus.bus import shut_down

# The frame in which multiprocessing calls this process's target.
_worker_start: FrameType | None = None


def hook_pool_exit(end_runs: Callable[[], None]) -> bool:
    """Have a pool's worker call *end_runs* and drain its sinks. Say whether this is one."""

    def finish(**_: object) -> None:
        end_runs()
        shut_down()

    if celery_signals := sys.modules.get("celery.signals"):
        celery_signals.worker_process_shutdown.connect(finish, weak=False, dispatch_uid="tracebus")
    multiprocessing = sys.modules.get("multiprocessing.process")
    if not (multiprocessing and multiprocessing.parent_process()):
        return False
    from multiprocessing.util import Finalize

    Finalize(None, finish, exitpriority=0)
    global _worker_start
    code = multiprocessing.BaseProcess._bootstrap.__code__
    stacks = (traceback.walk_stack(top) for top in sys._current_frames().values())
    _worker_start = next((f for stack in stacks for f, _ in stack if f.f_code is code), None)
    return True


def worker_error() -> BaseException | None:
    """What has ended this worker. multiprocessing catches it, and so no exception hook hears."""
    if _worker_start is None:
        return None
    # Older Pythons run the finalizers while the error is still on its way, and newer ones after.
    _, error, trace = sys.exc_info()
    if trace and trace.tb_frame is _worker_start:
        return None if isinstance(error, SystemExit) and not error.code else error
    code = _worker_start.f_locals.get("exitcode")
    return SystemExit(code) if code else None


def hook_os_exit(end_runs: Callable[[], None]) -> None:
    """Make ``os._exit`` drain the sinks first, in this process alone.

    With the status 0 it also calls *end_runs*. With any other, open runs read as killed.
    """
    leave, pid = os._exit, os.getpid()

    @wraps(leave)
    def drain_and_leave(status: int) -> NoReturn:
        os._exit = leave  # A second call, as from a signal handler, does not wait.
        try:
            if os.getpid() == pid:
                if status == 0:
                    end_runs()
                shut_down()
        finally:
            leave(status)

    os._exit = drain_and_leave
