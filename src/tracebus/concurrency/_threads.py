"""Threads and locks of the operating system, also where gevent has patched ``threading``.

A patched thread is a greenlet. An asyncio loop in one would count as running in every greenlet of
the program, which makes Django refuse its queries and ``asyncio.run`` refuse to start. Patching may
come before or after our import, so either the original is fetched or the question is asked anew.
"""

import _thread
import atexit
import contextlib
import importlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

# True in a sink, and on our threads between their jobs. Code there is not recorded, and never
# waits for the bus.
inside_sink: ContextVar[bool] = ContextVar("tracebus.inside_sink", default=False)


def unpatched(module: str, name: str) -> Any:
    """The standard library's own *name* in *module*, whether or not gevent has replaced it."""
    if "gevent.monkey" in sys.modules:
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(importlib.import_module(module), name)


# A greenlet that holds one of these locks must not wait for anything: the next greenlet to ask for
# a plain lock would stop the whole thread, and a re-entrant one would let it in.
os_lock: Callable[[], _thread.LockType] = unpatched("_thread", "allocate_lock")
os_rlock: Callable[[], threading.RLock] = _thread.RLock  # type: ignore[attr-defined, unused-ignore]
os_thread_id: Callable[[], int] = unpatched("_thread", "get_ident")


# Python 3.12 crashes if it ends while a thread destroys its hub, so exit takes this lock for good.
_destroying_hub = os_lock()
atexit.register(_destroying_hub.acquire, timeout=5)

_our_threads: WeakSet[threading.Thread] = WeakSet()
# The latest of those that have finished their work, or were told to. A fork waits for them.
ending_threads: deque[threading.Thread] = deque(maxlen=256)


def reset_threads() -> None:
    """For a forked child."""
    _destroying_hub._at_fork_reinit()  # type: ignore[attr-defined]
    ending_threads.clear()


def this_thread() -> threading.Thread | None:
    """For `expect_end`. None under gevent, where ``threading`` does not know our threads."""
    return None if _is_patched() else threading.current_thread()


def expect_end(thread: threading.Thread | None) -> None:
    """Have the next fork wait for *thread*, which is about to end."""
    if thread:
        ending_threads.append(thread)


def our_threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread in _our_threads]


def only_our_threads_run() -> bool:
    """Whether the caller is the one thread that the program itself has."""
    theirs = [thread for thread in threading.enumerate() if thread not in _our_threads]
    return theirs == [this_thread()]


def _is_patched() -> bool:
    return threading.get_ident is not os_thread_id


def _gevent_hub() -> Any:
    """What runs the greenlets of this thread in a patched program. None if there are none."""
    hubs = sys.modules.get("gevent._hub_local")  # The public `get_hub` would create one.
    return hubs.get_hub_if_exists() if hubs and _is_patched() else None


def _import_what_hubs_need() -> None:
    """Have gevent do now the imports that it puts off until the first hub is made.

    In a patched program, waiting for another thread's import makes a hub for the waiter. If making
    one needed that same import, the thread would wait for itself, and hold up the other for ever.
    """
    config = importlib.import_module("gevent").config
    for setting in ("loop", "format_context"):
        getattr(config, setting)  # Reading it imports what it names, once.
    importlib.import_module("gevent.event")


def start_thread(name: str, body: Callable[[], object]) -> threading.Thread | None:
    """Run *body* on a new daemon thread, returned as by `this_thread`.

    Raises RuntimeError if none can start.
    """

    def run() -> None:
        inside_sink.set(True)
        try:
            body()
        finally:
            if hub := _gevent_hub():  # Its descriptors would outlive the thread.
                with _destroying_hub:
                    hub.destroy(destroy_loop=True)

    if _is_patched():
        _import_what_hubs_need()
        unpatched("_thread", "start_new_thread")(run, ())
        return None
    thread = threading.Thread(target=run, name=name, daemon=True)
    _our_threads.add(thread)
    thread.start()
    return thread


def park_at_exit(call_soon: Callable[[Callable[[], object]], None]) -> None:
    """Under gevent, stop a loop's thread for good once every exit handler has run.

    Python ends a daemon thread that wakes after that, which can crash if it wakes in a greenlet.
    """
    pid, parked, forever = os.getpid(), os_lock(), os_lock()

    def park() -> None:
        parked.release()
        forever.acquire()

    class AfterExitHandlers:
        def __del__(self) -> None:  # atexit lets go of its arguments after the last handler.
            if pid == os.getpid():
                parked.acquire()
                forever.acquire()
                call_soon(park)
                parked.acquire(timeout=1)

    if _is_patched():
        atexit.register(id, AfterExitHandlers())


def raise_in_main(error: BaseException) -> None:
    """For a signal handler, which gevent runs in whichever greenlet happens to be current."""
    hub = _gevent_hub()
    if hub is None or hub.parent is sys.modules["gevent"].getcurrent():
        raise error
    hub.loop.run_callback_threadsafe(hub.parent.throw, error)


def wait_until_woken(
    on_wake: Callable[[Callable[[], object]], None], timeout: float | None
) -> None:
    """Give *on_wake* a function that any thread may call, and block until one does.

    Other greenlets run meanwhile, unless the caller is the hub, which cannot switch to them.
    """
    seconds = threading.TIMEOUT_MAX if timeout is None else min(timeout, threading.TIMEOUT_MAX)
    hub = _gevent_hub()
    if hub is None or hub is sys.modules["gevent"].getcurrent():
        gate = os_lock()
        gate.acquire()
        on_wake(gate.release)
        gate.acquire(timeout=seconds)
        return

    woken, loop = importlib.import_module("gevent.event").Event(), hub.loop

    def wake() -> None:
        with contextlib.suppress(ValueError):  # The waiter's thread has ended.
            loop.run_callback_threadsafe(woken.set)

    on_wake(wake)
    woken.wait(seconds)  # With no timer, a hub that has nothing else to do raises LoopExit.
