"""What becomes of our state and our threads when the process forks.

- A child has none of its parent's threads, so whatever counts on them is reset there, once.
- uWSGI forks without telling Python. `notice_fork` makes up for that. But the child can hang for
  good if a thread was waiting for the GIL, so uWSGI's master lets our threads come to rest.
- From 3.12 on, Python warns of a fork in a process that has threads. If they are all ours, the idle
  ones end before the fork, and start again after it or when they are next needed.
"""

import os
import sys
import threading
import time
from collections.abc import Callable

from tracebus.concurrency._threads import (
    ending_threads,
    only_our_threads_run,
    os_lock,
    our_threads,
    reset_threads,
)

# The longest that a fork waits for a thread which turns out to be busy.
FORK_PATIENCE_SECONDS = 1.0
# The looks span more than the pause after which a folder's writer wakes once more.
_QUIET_LOOKS, _SECONDS_BETWEEN_LOOKS = 3, 0.025
_LONGEST_WAIT_FOR_REST_SECONDS = 5.0

_pid = os.getpid()
_resets: list[Callable[[], object]] = [reset_threads]
_noticing = {_pid: os_lock()}  # By process id, since a lock may be inherited while it is held.


def reset_in_forked_child(reset: Callable[[], object]) -> Callable[[], object]:
    """Have *reset* called in each forked child, after those that were given earlier."""
    _resets.append(reset)
    return reset


def notice_fork() -> None:
    """Reset what this process has inherited, if it is a forked child and has not yet done so."""
    global _pid
    pid = os.getpid()
    if pid == _pid:
        return
    with _noticing.setdefault(pid, os_lock()):
        if pid != _pid:
            for reset in _resets:
                reset()
            _pid = pid


def is_uwsgi_master() -> bool:
    """Whether uWSGI has yet to fork its workers from this process."""
    worker_id = getattr(sys.modules.get("uwsgi"), "worker_id", None)
    return worker_id is not None and worker_id() == 0


def wait_until_threads_rest() -> None:
    """Our threads go on for a moment after they have said that their work is done."""
    deadline, quiet_looks = time.monotonic() + _LONGEST_WAIT_FOR_REST_SECONDS, 0
    while quiet_looks < _QUIET_LOOKS and time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        quiet_looks = quiet_looks + 1 if all(map(_is_asleep, our_threads())) else 0


def _is_asleep(thread: threading.Thread) -> bool:
    try:
        with open(f"/proc/self/task/{thread.native_id}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] == b"S"
    except OSError:  # It has ended, or this is not Linux.
        return True


def pause_for_forks(dismiss: Callable[[], object], recall: Callable[[], object]) -> None:
    """Have *dismiss* called before a fork that would warn, and *recall* after it in the parent.

    *dismiss* tells idle threads to end, and passes each to `expect_end`. Those that were given last
    are called first.
    """
    dismissed = False

    def before() -> None:
        nonlocal dismissed
        if only_our_threads_run():
            dismissed = True
            dismiss()
            _wait_for_ending_threads()

    def after() -> None:
        nonlocal dismissed
        if dismissed:
            dismissed = False
            recall()

    if sys.version_info >= (3, 12) and hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=after)


def _wait_for_ending_threads() -> None:
    deadline = time.monotonic() + FORK_PATIENCE_SECONDS
    while ending_threads:
        thread: threading.Thread = ending_threads.popleft()
        thread.join(max(0.0, deadline - time.monotonic()))
        # Python asks the system, which counts a thread for a moment after it has been joined.
        while os.path.exists(f"/proc/self/task/{thread.native_id}") and time.monotonic() < deadline:
            time.sleep(0.0002)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=notice_fork)
