"""Running a function elsewhere, in the caller's context: on a thread, or on the hooks' loop."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any

from tracebus.bus import Signal

_IDLE_SECONDS = 60.0
_CLEAN_UP_SECONDS = 0.5


class Job:
    """A call whose outcome a thread or a task of any loop can wait for."""

    __slots__ = ("_args", "_context", "_error", "_function", "_value", "done")

    def __init__(self, function: Callable[..., Any], *args: object) -> None:
        self._function, self._args = function, args
        self._context = copy_context()
        self._value: Any = None
        self._error: BaseException | None = None
        self.done = Signal()
        if sniffio := sys.modules.get("sniffio"):  # It may name the caller's loop.
            self._context.run(sniffio.current_async_library_cvar.set, None)

    def run(self) -> None:
        """Make the call here. Setting ``done`` is left to the caller."""
        try:
            self._value = self._context.run(self._function, *self._args)
        except BaseException as error:
            self._error = error

    async def _run_async(self) -> None:
        try:
            self._value = await self._function(*self._args)
        except BaseException as error:
            self._error = error
        self.done.set()

    def result(self) -> Any:
        self.done.wait()
        return self._outcome()

    async def async_result(self) -> Any:
        """Cancelling this leaves the job running."""
        await self.done.async_wait()
        return self._outcome()

    def _outcome(self) -> Any:
        if isinstance(self._error, StopIteration):  # It cannot pass through a coroutine.
            raise RuntimeError("the hook raised StopIteration") from self._error
        if self._error is not None:
            raise self._error
        return self._value


# The inboxes of idle threads, the most recently used last.
_idle: list[SimpleQueue[Job]] = []


def on_thread(job: Job) -> Job:
    """Start *job* on a thread with no loop. Unlike a stock executor's, it never delays exit."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="ecp hook", daemon=True).start()
    inbox.put(job)
    return job


def _work(inbox: SimpleQueue[Job]) -> None:
    while True:
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with contextlib.suppress(ValueError):  # Taken just now, so a job is on its way.
                _idle.remove(inbox)
                return
            continue
        job.run()
        _idle.append(inbox)  # First, so that requests in turn all get this thread.
        job.done.set()
        del job


class _HookLoop:
    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._pid = os.getpid()
        self.thread = threading.Thread(target=self._run, name="ecp hook loop", daemon=True)
        self.thread.start()
        atexit.register(self._clean_up)

    def start(self, job: Job) -> None:
        self._loop.call_soon_threadsafe(self._create_task, job)

    def _create_task(self, job: Job) -> None:
        task = self._loop.create_task(job._run_async(), context=job._context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _run(self) -> None:
        while True:
            # From a task that a hook has started, these two leave through the loop.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _clean_up(self) -> None:
        if self._pid == os.getpid():
            self.start(job := Job(_cancel_other_tasks))
            job.done.wait(_CLEAN_UP_SECONDS)


async def _cancel_other_tasks() -> None:
    """As ``asyncio.run`` does at its end, so that their ``finally`` blocks run."""
    import asyncio

    tasks = [task for task in asyncio.all_tasks() if task is not asyncio.current_task()]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


# An async hook that calls an adaptor's blocking `step` holds up its own loop, so that step takes
# the next one.
_depth = ContextVar("ecp.loop_depth", default=0)
_loops: dict[tuple[int, int], _HookLoop] = {}  # By process id and depth.
_loops_lock = threading.Lock()


def on_hook_loop(function: Callable[..., Awaitable[Any]], *args: object) -> Job:
    """Start *function* on the asyncio loop that lasts as long as the process."""
    pid, depth = os.getpid(), _depth.get()
    with _loops_lock:
        if (loop := _loops.get((pid, depth))) and loop.thread is threading.current_thread():
            depth += 1
        if (pid, depth) not in _loops:
            _loops[pid, depth] = _HookLoop()
    job = Job(function, *args)
    job._context.run(_depth.set, depth)
    _loops[pid, depth].start(job)
    return job


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
