"""Event loops that sinks run on: the caller's asyncio or trio loop, or one in the background.

Tasks start detached. A task group would put a cancel scope around the user's block, and inside an
async generator that cancels the caller on asyncio and crashes trio.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import cache, partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tracebus.concurrency._deadlocks import inside_sink

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
TaskBody = Callable[[], Coroutine[Any, Any, None]]


class EventLoop(Protocol):
    """Safe from any thread. Raises RuntimeError once the loop has closed."""

    thread_id: int | None

    def call_soon(self, callback: Callable[[], object]) -> None: ...

    def spawn(self, body: TaskBody) -> None: ...

    def sleeper(self) -> tuple[Callable[[], None], Awaitable[object]]:
        """For a task of this loop: a function that any thread may call, and what it wakes."""


# asyncio refers to its tasks only weakly.
_tasks: "set[asyncio.Task[None]]" = set()


class _AsyncioLoop:
    def __init__(self, loop: "asyncio.AbstractEventLoop", thread_id: int | None) -> None:
        self._loop = loop
        self.thread_id = thread_id

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(callback, context=Context())

    def spawn(self, body: TaskBody) -> None:
        started = False

        async def run() -> None:
            nonlocal started
            started = True
            await body()

        def create_task() -> None:
            task = self._loop.create_task(run(), name="tracebus sink")
            _tasks.add(task)
            task.add_done_callback(ended)

        def ended(task: "asyncio.Task[None]") -> None:
            _tasks.discard(task)
            if not started:  # Cancelled before its first turn, so the body could not react.
                create_task()

        self.call_soon(create_task)

    def sleeper(self) -> tuple[Callable[[], None], Awaitable[object]]:
        future = self._loop.create_future()

        def resolve() -> None:
            # Asking first would not do: Ctrl-C can cancel the waiter in between.
            with contextlib.suppress(sys.modules["asyncio"].InvalidStateError):
                future.set_result(None)

        def wake() -> None:
            # From a task of the same loop, there is no need to write to its wake-up socket.
            own_thread = self.thread_id == threading.get_ident()
            if own_thread and sys.modules["asyncio"].current_task(self._loop):
                resolve()
            else:
                self.call_soon(resolve)

        return wake, future


class _TrioLoop:
    def __init__(self) -> None:
        self._lowlevel = sys.modules["trio"].lowlevel
        self._token = self._lowlevel.current_trio_token()
        self.thread_id: int | None = threading.get_ident()

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._token.run_sync_soon(callback)

    def spawn(self, body: TaskBody) -> None:
        def create_task() -> None:
            # An exception here would crash trio, which refuses new tasks while it shuts down.
            with contextlib.suppress(RuntimeError):
                self._lowlevel.spawn_system_task(body, name="tracebus sink")

        self.call_soon(create_task)

    def sleeper(self) -> tuple[Callable[[], None], Awaitable[object]]:
        woken = sys.modules["trio"].Event()
        return partial(self.call_soon, woken.set), woken.wait()


def current_loop() -> EventLoop | None:
    """The loop of the calling task, or None outside asyncio and trio tasks."""
    try:
        if task := sys.modules["asyncio"].current_task():
            return _AsyncioLoop(task.get_loop(), threading.get_ident())
    except (KeyError, AttributeError, RuntimeError):
        pass
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):
        sys.modules["trio"].lowlevel.current_task()
        return _TrioLoop()
    return None


def set_ctrl_c(*functions: Callable[..., Any], at_checkpoints: bool) -> None:
    """Tell trio whether Ctrl-C must wait for a checkpoint in *functions* and all that they call.

    Trio raises it at any line, and is left hanging if that is inside one of anyio's scopes. A
    decorator would have to import trio.
    """
    if lowlevel := getattr(sys.modules.get("trio"), "lowlevel", None):
        _mark(lowlevel, functions, at_checkpoints)


@cache
def _mark(lowlevel: Any, functions: tuple[Callable[..., Any], ...], protected: bool) -> None:
    for function in functions:
        (lowlevel.enable_ki_protection if protected else lowlevel.disable_ki_protection)(function)


def is_cancellation(error: BaseException) -> bool:
    """Whether *error* is how asyncio or trio cancels a task."""
    for module, name in (("asyncio", "CancelledError"), ("trio", "Cancelled")):
        if isinstance(error, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def is_stray_cancellation(error: BaseException) -> bool:
    """asyncio's CancelledError, from something awaited rather than for the calling task."""
    asyncio = sys.modules.get("asyncio")
    if not (asyncio and isinstance(error, asyncio.CancelledError)):
        return False
    try:
        return not asyncio.current_task().cancelling()
    except (AttributeError, RuntimeError):  # There is no asyncio task.
        return True


def start_thread(name: str, body: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread whose code is not recorded."""

    def run() -> None:
        inside_sink.set(True)
        body()

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


class _DaemonExecutor(ThreadPoolExecutor):
    """Keeps working during exit, when stock executors refuse work and no thread can start."""

    def __init__(self, name: str, threads: int) -> None:
        super().__init__()
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        for _ in range(threads):
            start_thread(name, self._serve)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, partial(fn, *args, **kwargs)))
        return future

    def _serve(self) -> None:
        while True:
            self._run(*self._jobs.get())

    @staticmethod
    def _run(future: Future[Any], job: Callable[[], Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


class BackgroundLoop:
    """An asyncio loop on a daemon thread, started on first use and again after a fork."""

    def __init__(self, name: str, *, executor_threads: int = 4) -> None:
        self._name = name
        self._executor_threads = executor_threads
        # By process id. A child must not collect its parent's loop: they share the selector.
        self._loops: dict[int, _AsyncioLoop] = {}
        self._locks: dict[int, threading.RLock] = {}

    def get(self) -> EventLoop:
        """Raises RuntimeError if no thread can start."""
        import asyncio

        pid = os.getpid()
        with self._locks.setdefault(pid, threading.RLock()):
            if pid not in self._loops:
                executor = _DaemonExecutor(f"{self._name} worker", self._executor_threads)
                loop = asyncio.SelectorEventLoop()
                loop.set_default_executor(executor)
                thread = start_thread(self._name, loop.run_forever)
                self._loops[pid] = _AsyncioLoop(loop, thread.ident)
            return self._loops[pid]


sink_loop = BackgroundLoop("tracebus sinks")
