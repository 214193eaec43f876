"""Waiting, background loops and threads, for sync and async callers alike."""

from tracebus.concurrency._background_loop import BackgroundLoop
from tracebus.concurrency._calls import BackgroundCall
from tracebus.concurrency._context import set_meanwhile
from tracebus.concurrency._forks import (
    is_uwsgi_master,
    notice_fork,
    pause_for_forks,
    reset_in_forked_child,
    wait_until_threads_rest,
)
from tracebus.concurrency._interruptions import (
    allow_ctrl_c,
    can_await,
    defer_ctrl_c,
    is_cancellation,
    is_stray_cancellation,
)
from tracebus.concurrency._loops import EventLoop, current_loop, running_asyncio_loop
from tracebus.concurrency._pool import run_in_thread, unlimited_pool
from tracebus.concurrency._threads import (
    expect_end,
    inside_sink,
    os_lock,
    os_rlock,
    os_thread_id,
    raise_in_main,
    start_thread,
    this_thread,
    unpatched,
)
from tracebus.concurrency._waiting import (
    Inbox,
    Signal,
    Waits,
    block,
    checked_seconds,
    deadline_after,
    suspend,
)
