"""The worker that empties a queue into a sink.

    waiting to start -> running -> stopped
           ^               |
           +-- cancelled --+

- At most one worker runs. An interrupted start may leave two, and the second one leaves at once.
- A task that is cancelled from outside, as by a loop's shutdown, keeps the items it took. The next
  item or drain starts a new task, which goes on with them.
- The worker stops once the queue is closed and empty, or has been given up. Giving up counts the
  rest as dropped and cancels an async sink. A plain sink cannot be interrupted, and is left behind.
- A sink's failure is counted and logged, and never ends the worker.
- Nobody is handed a wait that could be for the caller itself: see `may_wait`.
"""

import contextlib
import inspect
from collections import deque
from collections.abc import Awaitable, Iterator
from typing import Any, Generic, TypeVar

import anyio

from tracebus import concurrency
from tracebus.bus._lock import atomic, lock, may_wait
from tracebus.bus._queue import MAX_QUEUE_BYTES, EventTypes, Queue, logger
from tracebus.bus._sink import SharedSink, SinkTurn
from tracebus.events import Event

T = TypeVar("T")

DRAIN_TIMEOUT = 5.0

# How long a sink that ran out of time still gets to unwind and close.
_GRACE_SECONDS = 1.0
_MOST_JOINED_BYTES = 2**20

_sink_loop = concurrency.BackgroundLoop("tracebus sinks", executor_threads=4)

open_deliveries: set["Delivery[Any]"] = set()


class Delivery(Generic[T]):
    """A queue and its worker: a thread for a plain sink, a detached task for an async one.

    With no *drain_timeout* nothing is ever dropped: producers wait for room, and flush and exit
    wait for the sink. For *prompt*, see `Queue`.
    """

    def __init__(
        self,
        sink: object,
        *,
        drain_timeout: float | None,
        types: EventTypes = Event,
        max_bytes: int = MAX_QUEUE_BYTES,
        prompt: bool = False,
    ) -> None:
        concurrency.notice_fork()
        lossless = drain_timeout is None
        self.queue: Queue[T] = Queue("", max_bytes, types=types, lossless=lossless, prompt=prompt)
        self._sink = SharedSink.acquire(sink)
        self.queue.name = self._sink.name
        self.drain_timeout = drain_timeout
        self._reset()
        open_deliveries.add(self)

    def _reset(self) -> None:
        self.queue.reset()
        self._loop: concurrency.EventLoop | None = None
        self._thread_id: int | None = None
        self._working = concurrency.os_lock()  # Held by the worker.
        self._wait_to_start()
        self._taken: deque[Any] = deque()
        self._failures = 0
        self._given_up = concurrency.Signal()
        self._stopped = concurrency.Signal()

    @atomic
    def _wait_to_start(self) -> None:
        """The next item, or a drain, starts the worker."""
        self._running = False
        self.queue.start_consumer = (self.start,)

    @property
    def follows_caller(self) -> bool:
        """Whether the sink runs on the loop that is given to `start`."""
        return self._sink.is_async and not self._sink.background

    def start(self, loop: concurrency.EventLoop | None = None) -> None:
        """Start the worker unless it runs. An async sink gets *loop*, or the background loop."""
        try:
            with lock:
                if self._running:
                    return
                self._running = True
                self.queue.start_consumer = ()
            self._spawn(loop if self.follows_caller else None)
        except RuntimeError as error:
            self._give_up(f"it has nowhere to run ({error})")
            self._stop(self._sink.release())
        except BaseException:
            self._wait_to_start()
            raise

    def _spawn(self, loop: concurrency.EventLoop | None) -> None:
        if self._sink.is_async:
            self._loop = self._loop or loop or _sink_loop.get()
            self._loop.spawn(self._run_task)
        else:
            concurrency.start_thread("tracebus sink", self._run_thread)

    def drained(self) -> concurrency.Signal:
        """A signal for when the sink has had what is queued. Set at once if `may_wait` says no."""
        signal = self.start_draining()
        return signal if may_wait() else concurrency.Signal(is_set=True)

    def start_draining(self) -> concurrency.Signal:
        """Like `drained`, but always truthful, so the caller must ask `may_wait` itself."""
        signal = self.queue.drained()
        if not signal.is_set:
            self.start()
        return signal

    def close(self, *, blocking: bool) -> concurrency.Waits:
        """Refuse new items now, and return the waits that drain and stop the worker."""
        self.queue.close()
        self.start()
        if blocking and self.needs_this_thread:
            return iter(())  # The worker finishes by itself once it has the thread back.
        return self._stopping(concurrency.deadline_after(self.drain_timeout))

    def _stopping(self, deadline: float | None) -> concurrency.Waits:
        if may_wait():
            yield self._stopped, deadline
        if not self._stopped.is_set and not concurrency.inside_sink.get():
            self._give_up(f"it did not take them within {self.drain_timeout:g} s")
            if self._sink.is_async and may_wait():
                yield self._stopped, deadline and deadline + _GRACE_SECONDS

    @property
    def needs_this_thread(self) -> bool:
        worker = self._loop.thread_id if self._loop else self._thread_id
        return worker == concurrency.os_thread_id()

    @property
    def is_behind(self) -> bool:
        """Whether the worker has put off items that count as settled."""
        return False

    def _give_up(self, why: str) -> None:
        self.queue.abandon(why)
        self._taken.clear()
        self._given_up.set()
        open_deliveries.discard(self)

    def _stop(self, last_turn: SinkTurn | None) -> None:
        if last_turn:
            last_turn.end()
        open_deliveries.discard(self)
        self._stopped.set()

    def _run_thread(self) -> None:
        if not self._working.acquire(blocking=False):
            return
        self._thread_id = concurrency.os_thread_id()
        with contextlib.suppress(StopIteration):
            self._pump().send(None)  # With no loop, its waits block, so it never suspends.
        concurrency.expect_end(concurrency.this_thread())
        self._stop(self._sink.release())

    async def _run_task(self) -> None:
        if not self._working.acquire(blocking=False):
            return
        concurrency.inside_sink.set(True)
        loop = self._loop
        assert loop
        try:
            with anyio.CancelScope() as scope:
                self._given_up.then(lambda: loop.call_soon(scope.cancel))
                await self._pump()
        except BaseException:
            # Cancelled from outside, as by a shutdown that cancels every task.
            self._working.release()
            self._wait_to_start()
            if self.queue.closed:
                self.start()
            raise
        last_turn = self._sink.release()
        try:
            if last_turn and self._sink.aclose:
                late = self._given_up.is_set
                with anyio.move_on_after(_GRACE_SECONDS if late else self.drain_timeout):
                    await last_turn.begins.async_wait()
                    await self._sink.aclose()
        except Exception:
            logger.exception("tracebus could not close %s.", self._sink.name)
        finally:
            self._stop(last_turn)

    async def _pump(self) -> None:
        while True:
            if not self._taken:
                batch = self.queue.take()
                if batch is None:
                    return
                if isinstance(batch, concurrency.Signal):
                    await batch.async_wait()
                    continue
                self._taken.extend(batch)
                del batch  # Or it would stay in memory during the next wait.
            turn = self._sink.next_turn()
            try:
                await turn.begins.async_wait()
                await self._deliver_taken()
            finally:
                turn.end()
            if self._sink.is_async and self.queue.has_items:  # Or else it is about to wait.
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
                    # From a sink that only looks plain, such as `lambda event: send(url, event)`.
                    _sink_loop.start(concurrency.BackgroundCall(_awaited, result)).result()
                failed = False
            except BaseException as error:
                if sink.is_async and _interrupts_task(error):
                    raise
                self._log_failure(error)
            finally:
                self.queue.settle(count, failed=failed)

    def _calls(self) -> Iterator[tuple[Any, int]]:
        with contextlib.suppress(IndexError):  # Another thread may give up on the rest.
            while self._taken:
                if self._sink.takes_batches:
                    batch = self._next_batch()
                    yield batch, len(batch)
                else:
                    yield self._taken.popleft()._joined(), 1

    def _next_batch(self) -> list[Event]:
        """All that was taken, unless its split values would take too much memory once whole."""
        batch = list(self._taken)
        if self._sink.takes_split_values or not any(event._is_split() for event in batch):
            self._taken.clear()
            return batch
        batch, size = [], 0
        while self._taken and size < _MOST_JOINED_BYTES:
            batch.append(self._taken.popleft()._joined())
            size += batch[-1]._queued_bytes()
        return batch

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
    if not concurrency.is_cancellation(error):
        return isinstance(error, KeyboardInterrupt | GeneratorExit)
    return not concurrency.is_stray_cancellation(error)


async def _awaited(coroutine: Awaitable[object]) -> None:
    await coroutine


@concurrency.reset_in_forked_child
def _reset_after_fork() -> None:
    for delivery in open_deliveries:
        delivery._reset()


def _pause_sink_loop() -> None:
    # A forwarder can move to another thread. A user's own sink may hold what is tied to this one.
    if not any(delivery.follows_caller for delivery in list(open_deliveries)):
        _sink_loop.pause()


concurrency.pause_for_forks(_pause_sink_loop, _sink_loop.resume)
