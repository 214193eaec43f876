"""The worker that empties a queue into a sink, and what flush, exit and fork do to all of them."""

import atexit
import contextlib
import inspect
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Generic, TypeVar

import anyio

from tracebus.bus._channel import exclusively
from tracebus.bus._prompt_queue import PromptQueue
from tracebus.bus._queue import MAX_QUEUE_BYTES, EventTypes, Queue, logger
from tracebus.bus._sink import SharedSink
from tracebus.concurrency import (
    BackgroundLoop,
    EventLoop,
    Signal,
    Waits,
    block,
    deadline_after,
    inside_sink,
    is_cancellation,
    is_stray_cancellation,
    lock,
    sink_loop,
    start_thread,
    suspend,
)
from tracebus.events import Event

T = TypeVar("T")

DRAIN_TIMEOUT = 5.0

# How long a sink that ran out of time still gets to unwind and close.
_GRACE_SECONDS = 1.0

_deliveries: set["Delivery[Any]"] = set()


class Delivery(Generic[T]):
    """A queue and its worker: a thread for a plain sink, a detached task for an async one.

    With no *drain_timeout* nothing is ever dropped: producers wait for room, and flush and exit
    wait for the sink. *pause* is the least time between batches while nobody waits for them. A
    *prompt* batch sink gets a :class:`PromptQueue`.
    """

    def __init__(
        self,
        sink: object,
        *,
        drain_timeout: float | None,
        types: EventTypes = Event,
        max_bytes: int = MAX_QUEUE_BYTES,
        background: BackgroundLoop = sink_loop,
        pause: float = 0.0,
        prompt: bool = False,
    ) -> None:
        kind = PromptQueue if prompt else Queue
        self.queue: Queue[T] = kind("", max_bytes, types=types, lossless=drain_timeout is None)
        self._sink = SharedSink.acquire(sink)
        self.queue.name = self._sink.name
        self._drain_timeout = drain_timeout
        self._background = background
        self._pause = pause
        self._reset()
        _deliveries.add(self)

    def _reset(self) -> None:
        self.queue.reset()
        self._loop: EventLoop | None = None
        self._thread_id: int | None = None
        # Held by the worker. After an interrupted start there may be two, and one leaves.
        self._working = threading.Lock()
        self._await_restart()
        self._taken: deque[T] = deque()
        self._failures = 0
        self._given_up = Signal()
        self._stopped = Signal()

    @exclusively
    def _await_restart(self) -> None:
        """The next item, or a drain, starts the worker."""
        self._running = False
        self.queue.catch_up()
        self.queue.start_consumer = self.start

    @property
    def follows_caller(self) -> bool:
        """Whether the sink runs on the loop that is given to :meth:`start`."""
        return self._sink.is_async and not self._sink.background

    def start(self, loop: EventLoop | None = None) -> None:
        """Start the worker unless it runs. An async sink gets *loop*, or the background loop."""
        try:
            with lock:
                if self._running:
                    return
                self._running = True
                self.queue.start_consumer = None
            self._spawn(loop if self.follows_caller else None)
        except RuntimeError as error:
            self._give_up(f"it has nowhere to run ({error})")
            self._stop(self._sink.release())
        except BaseException:
            self._await_restart()
            raise

    def _spawn(self, loop: EventLoop | None) -> None:
        if self._sink.is_async:
            self._loop = self._loop or loop or self._background.get()
            self._thread_id = self._loop.thread_id
            self._loop.spawn(self._run_task)
        else:
            start_thread("tracebus sink", self._run_thread)

    def drained(self) -> Signal:
        signal = self.queue.drained()
        if not signal.is_set:
            self.start()
        return signal

    def close(self, *, blocking: bool) -> Waits:
        """Refuse new items now, and return the waits that drain and stop the worker."""
        self.queue.close()
        self.start()
        if blocking and self._needs_this_thread:
            return iter(())  # The worker finishes by itself once it has the thread back.
        return self._stopping(deadline_after(self._drain_timeout))

    def _stopping(self, deadline: float | None) -> Waits:
        yield self._stopped, deadline
        if not self._stopped.is_set and not inside_sink.get():
            self._give_up(f"it did not take them within {self._drain_timeout:g} s")
            if self._sink.is_async:
                yield self._stopped, deadline and deadline + _GRACE_SECONDS

    @property
    def _needs_this_thread(self) -> bool:
        return self._thread_id == threading.get_ident()

    def _give_up(self, why: str) -> None:
        self.queue.abandon(why)
        self._taken.clear()
        self._given_up.set()
        _deliveries.discard(self)

    def _stop(self, last_turn: tuple[Signal, Signal] | None) -> None:
        if last_turn:
            last_turn[0].then(last_turn[1].set)
        _deliveries.discard(self)
        self._stopped.set()

    def _run_thread(self) -> None:
        async def wait(signal: Signal) -> None:
            signal.wait()

        if not self._working.acquire(blocking=False):
            return
        self._thread_id = threading.get_ident()
        with contextlib.suppress(StopIteration):
            self._pump(wait).send(None)  # It never suspends, so it needs no loop.
        self._stop(self._sink.release())

    async def _run_task(self) -> None:
        if not self._working.acquire(blocking=False):
            return
        inside_sink.set(True)
        loop = self._loop
        assert loop
        try:
            with anyio.CancelScope() as scope:
                self._given_up.then(lambda: loop.call_soon(scope.cancel))
                await self._pump(Signal.async_wait)
        except BaseException:
            # Cancelled from outside, as by a shutdown that cancels every task.
            self._working.release()
            self._await_restart()
            if self.queue.closed:
                self.start()
            raise
        last_turn = self._sink.release()
        try:
            if last_turn and self._sink.aclose:
                late = self._given_up.is_set
                with anyio.move_on_after(_GRACE_SECONDS if late else self._drain_timeout):
                    await last_turn[0].async_wait()
                    await self._sink.aclose()
        except Exception:
            logger.exception("tracebus could not close %s.", self._sink.name)
        finally:
            self._stop(last_turn)

    async def _pump(self, wait: Callable[[Signal], Awaitable[None]]) -> None:
        while True:
            if not self._taken:
                batch = self.queue.take()
                if batch is None:
                    return
                if isinstance(batch, Signal):
                    await wait(batch)
                    continue
                self._taken.extend(batch)
                del batch
            begins, over = self._sink.queue_up()
            try:
                if not begins.is_set:
                    await wait(begins)
                await self._deliver_taken()
            finally:
                begins.then(over.set)
            if self._pause:
                await self.queue.urgency().async_wait(self._pause)
            elif self._sink.is_async and self.queue.has_items:  # Or else it is about to wait.
                await anyio.lowlevel.checkpoint()

    async def _deliver_taken(self) -> None:
        sink = self._sink
        for argument, count in self._calls():
            failed = True
            try:
                result = sink.call(argument)
                if sink.is_async:
                    await result
                elif inspect.iscoroutine(result):
                    _finish_in_background(result)
                failed = False
            except BaseException as error:
                if sink.is_async and _interrupts_task(error):
                    raise
                self._log_failure(error)
            finally:
                self.queue.settle(count, failed=failed)

    def _calls(self) -> Iterator[tuple[Any, int]]:
        if self._sink.takes_batches:
            batch = list(self._taken)
            self._taken.clear()
            if batch:
                yield batch, len(batch)
            return
        with contextlib.suppress(IndexError):  # Another thread may give up on the rest.
            while True:
                yield self._taken.popleft(), 1

    def _log_failure(self, error: BaseException) -> None:
        self._failures += 1
        if str(self._failures).rstrip("0") == "1":
            expected = getattr(error, "expected", False) is True  # Its message says it all.
            logger.error(
                "tracebus carries on after failure %d of %s%s. Only its failures 1, 10, 100 and "
                "so on are logged; statistics() counts them all.",
                self._failures,
                self._sink.name,
                f": {str(error).rstrip('.')}" if expected else "",
                exc_info=not expected,
            )


def _interrupts_task(error: BaseException) -> bool:
    """Tell a task's real end from a sink's own fault, which may be a stray CancelledError."""
    if not is_cancellation(error):
        return isinstance(error, KeyboardInterrupt | GeneratorExit)
    return not is_stray_cancellation(error)


def _finish_in_background(coroutine: Awaitable[object]) -> None:
    """For a sink such as ``lambda event: send(url, event)``, which only looks plain."""
    done, errors = Signal(), []

    async def finish() -> None:
        inside_sink.set(True)
        try:
            await coroutine
        except BaseException as error:
            errors.append(error)
        done.set()

    sink_loop.get().spawn(finish)
    done.wait()
    if errors:
        raise errors[0]


def _flushing(timeout: float | None, signals: list[Signal], *, blocking: bool) -> Waits:
    deadline = deadline_after(timeout)
    marks = [(delivery, delivery.drained()) for delivery in list(_deliveries)]
    for delivery, signal in marks:
        signals.append(signal)
        if not (blocking and delivery._needs_this_thread):
            yield signal, None if delivery._drain_timeout is None else deadline


def flush(timeout: float | None = DRAIN_TIMEOUT) -> bool:
    """Wait until the sinks have had all events published so far, and say whether they have.

    Run folders are always written whole; *timeout* bounds the wait for other sinks. This never
    waits for an async sink on the caller's own loop: use :func:`aflush` there.
    """
    signals: list[Signal] = []
    block(_flushing(timeout, signals, blocking=True))
    return all(signal.is_set for signal in signals)


async def aflush(timeout: float | None = DRAIN_TIMEOUT) -> bool:
    """Like :func:`flush`, without blocking the loop. Cancelling it loses nothing."""
    signals: list[Signal] = []
    await suspend(_flushing(timeout, signals, blocking=False))
    return all(signal.is_set for signal in signals)


@atexit.register
def shut_down() -> None:
    """Drain and close every sink. Lossless ones stay open, for steps of later exit handlers."""
    droppable = [each for each in list(_deliveries) if each._drain_timeout is not None]
    closings = [delivery.close(blocking=True) for delivery in droppable]
    flush(timeout=0)
    for delivery, waits in zip(droppable, closings, strict=True):
        block(waits)
        delivery.queue.abandon("its event loop ended first")


def _reset_after_fork() -> None:
    for delivery in _deliveries:
        delivery.queue.catch_up()
        delivery._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
