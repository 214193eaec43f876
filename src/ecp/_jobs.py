"""Running a function elsewhere, in the caller's context: on a thread, or on the hooks' loop."""

import atexit
import contextlib
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from tracebus.concurrency import Signal

_IDLE_SECONDS = 60.0
# How long cancelled tasks get to unwind.
CLEAN_UP_SECONDS = 0.25

logger = logging.getLogger("ecp")


def running_asyncio_loop() -> Any:
    """None if there is none. It does not import asyncio, which a plain agent never needs."""
    try:
        return sys.modules["asyncio"].get_running_loop()
    except (KeyError, AttributeError, RuntimeError):
        return None


class Exhausted(RuntimeError):
    """Carries a hook's StopIteration, its cause, which cannot pass through a coroutine."""


class _Mailbox:
    """Callbacks for an asyncio loop from other threads. A burst of them wakes it only once."""

    def __init__(self) -> None:
        self._callbacks: deque[Callable[[], object]] = deque()
        self._announced = False

    def post(self, loop: Any, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if not self._announced:
            self._announced = True
            loop.call_soon_threadsafe(self._empty, context=Context())

    def _empty(self) -> None:
        self._announced = False
        while self._callbacks:
            self._callbacks.popleft()()


_mailboxes: WeakKeyDictionary[Any, _Mailbox] = WeakKeyDictionary()


class HookJob:
    """A call whose outcome a thread or a task of any loop can wait for."""

    __slots__ = ("_args", "_context", "_error", "_function", "_value", "done")

    def __init__(self, function: Callable[..., Any], *args: object) -> None:
        self._function, self._args = function, args
        self._context = copy_context()
        self._value: Any = None
        self._error: BaseException | None = None
        self.done = Signal()
        sniffio = sys.modules.get("sniffio")
        if sniffio and sniffio.current_async_library_cvar.get():  # It names the caller's loop.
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
        if loop := running_asyncio_loop():
            mailbox = _mailboxes.get(loop) or _mailboxes.setdefault(loop, _Mailbox())
            woken = loop.create_future()
            self.done.then(
                partial(mailbox.post, loop, lambda: woken.done() or woken.set_result(None))
            )
            await woken
        else:
            await self.done.async_wait()
        return self._outcome()

    def _outcome(self) -> Any:
        if isinstance(self._error, StopIteration):
            raise Exhausted from self._error
        if self._error is not None:
            raise self._error
        return self._value


class _HookThreads:
    """As many threads as there are jobs in progress. Unlike an executor's, none delays exit.

    Only one thread is being woken at a time, and it wakes the next if jobs are left. So a burst of
    quick jobs is done by one or two, instead of dozens that fight for the interpreter.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[HookJob] = deque()
        self._sleepers: list[threading.Lock] = []
        self._waking = False

    def start(self, job: HookJob) -> HookJob:
        with self._lock:
            self._jobs.append(job)
            self._wake_one()
        return job

    def _wake_one(self) -> None:
        if self._waking or not self._jobs:
            return
        if self._sleepers:
            self._sleepers.pop().release()
        else:
            try:
                threading.Thread(target=self._work, name="ecp hook", daemon=True).start()
            except RuntimeError:  # The system allows no more: the job waits for a busy thread.
                logger.exception("ecp could not start a thread for a hook.")
                return
        self._waking = True

    def _work(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        woken = True
        while True:
            with self._lock:
                self._waking = self._waking and not woken
                job = self._jobs.popleft() if self._jobs else None
                if job:
                    self._wake_one()
                else:
                    self._sleepers.append(alarm)
            woken = job is None
            if job:
                job.run()
                job.done.set()
            elif not alarm.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if not alarm.acquire(blocking=False):
                        return self._sleepers.remove(alarm)


_threads: dict[int, _HookThreads] = {}  # By process id: a forked child has none of its parent's.


def on_thread(job: HookJob) -> HookJob:
    """Start *job* on a thread with no loop."""
    pid = os.getpid()
    return (_threads.get(pid) or _threads.setdefault(pid, _HookThreads())).start(job)


class _HookLoop:
    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._mailbox = _Mailbox()
        self._pid = os.getpid()
        self.thread = threading.Thread(target=self._run, name="ecp hook loop", daemon=True)
        self.thread.start()
        atexit.register(self._clean_up)

    def start(self, job: HookJob) -> None:
        self._mailbox.post(self._loop, partial(self._create_task, job))

    def _create_task(self, job: HookJob) -> None:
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
            self.start(job := HookJob(_cancel_other_tasks))
            job.done.wait(CLEAN_UP_SECONDS)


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


def on_hook_loop(function: Callable[..., Awaitable[Any]], *args: object) -> HookJob:
    """Start *function* on the asyncio loop that lasts as long as the process."""
    pid, depth = os.getpid(), _depth.get()
    with _loops_lock:
        if (loop := _loops.get((pid, depth))) and loop.thread is threading.current_thread():
            depth += 1
        if (pid, depth) not in _loops:
            _loops[pid, depth] = _HookLoop()
    job = HookJob(function, *args)
    job._context.run(_depth.set, depth)
    _loops[pid, depth].start(job)
    return job
