"""Hearing of the end of a worker process, which mostly leaves without running ``atexit``.

- A worker of multiprocessing runs that module's finalizers.
- One of Celery sends a signal, and soon after that its parent terminates it.
- Any other forked child, such as one of billiard, RQ or socketserver, just calls ``os._exit``.

The workers of gunicorn and uWSGI do run ``atexit``.
"""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import NoReturn

from tracebus.bus import shut_down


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
    return True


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
