"""Where a thread must not wait, because it could be waiting for itself."""

import os
import sys
import threading
from contextvars import ContextVar

# Guards every queue of the bus. Re-entrant, because a finalizer or a signal handler can publish on
# a thread that already holds it.
lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

inside_sink: ContextVar[bool] = ContextVar("tracebus.inside_sink", default=False)


def may_wait() -> bool:
    """False where waiting for a sink could mean waiting for this very thread, or a frozen one."""
    holds_lock = lock._is_owned()  # type: ignore[attr-defined]
    return not (holds_lock or inside_sink.get() or sys.is_finalizing())
