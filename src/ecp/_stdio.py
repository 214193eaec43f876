"""The stdio transport: which thread or task holds the conversation, and how it ends."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextvars import copy_context
from inspect import iscoroutinefunction
from typing import Any

from ecp._agent import Agent
from ecp._conversation import Conversation
from ecp._hosts import CLEAN_UP_SECONDS, BlockingHost, LoopHost, complete, on_hook_loop
from ecp._protocol import Dispatcher
from ecp._scenario import Scenarios
from ecp._sigterm import OrderlyExit
from ecp._streams import Wire, protocol_streams
from tracebus import concurrency
from tracebus.recorder import PathLike


def _command() -> str:
    """The command that starts this program again, from any folder if it is a script."""
    script = sys.argv[0] if sys.argv and os.path.isfile(sys.argv[0]) else None
    words = [os.path.abspath(word) if word == script else word for word in sys.orig_argv[1:]]
    return shlex.join([sys.executable, *words])


def serve(agent: Agent, trace_dir: PathLike | None) -> None:
    """The thread that runs the step hook also reads and replies: a hop costs more than a step."""
    scenarios = Scenarios(agent.name, trace_dir, _command())
    with OrderlyExit() as orderly_exit, protocol_streams() as wire, _callers_loop_hidden():
        try:
            if agent.step_hook and iscoroutinefunction(agent.step()):
                _HookLoopServer(agent, scenarios, wire).serve(orderly_exit)
            else:
                dispatcher = Dispatcher(agent, scenarios, BlockingHost(orderly_exit))
                complete(Conversation(dispatcher, wire, on_loop=False).run())
        finally:
            concurrency.block(scenarios.end())


@contextlib.contextmanager
def _callers_loop_hidden() -> Iterator[None]:
    """It is blocked meanwhile, and would only keep a plain hook from running a loop of its own."""
    with contextlib.ExitStack() as stack:
        if loop := concurrency.running_asyncio_loop():
            set_running_loop = sys.modules["asyncio"]._set_running_loop
            set_running_loop(None)
            stack.callback(set_running_loop, loop)
        yield


class _HookLoopServer(LoopHost):
    """Serves from the hooks' loop, which leaves the calling thread free for a plain reset hook.

    Each turn has a task and a context of its own, and no task outlasts its turn. So a hook may
    cancel its own task, an earlier step's or all others, and the agent carries on.
    """

    def __init__(self, agent: Agent, scenarios: Scenarios, wire: Wire) -> None:
        super().__init__(self._hand_back)
        self._dispatcher = Dispatcher(agent, scenarios, self)
        self._wire = wire
        # Hooks for the calling thread, and at the end None or what went wrong.
        self._inbox: concurrency.Inbox[concurrency.BackgroundCall | BaseException | None] = (
            concurrency.Inbox()
        )
        self._task: Any = None
        self._stopping = False

    def serve(self, orderly_exit: OrderlyExit) -> None:
        try:
            on_hook_loop(self._start()).result()
            while isinstance(item := self._inbox.get(), concurrency.BackgroundCall):
                orderly_exit.call_killable(item.run)
                item.done.set()
        finally:
            self._stopping = True
            on_hook_loop(self._stop()).done.wait(CLEAN_UP_SECONDS)
        if item:
            raise item

    def _hand_back(self, call: concurrency.BackgroundCall) -> concurrency.BackgroundCall:
        self._inbox.put(call)
        return call

    async def call(self, hook: Callable[..., Any], *args: object) -> Any:
        try:
            return await super().call(hook, *args)
        finally:  # A cancellation that the server did not ask for is the hook's own failure.
            while not self._stopping and self._task.uncancel():
                pass

    async def _start(self) -> None:
        self._loop = sys.modules["asyncio"].get_running_loop()
        self._context = copy_context()
        self._conversation = Conversation(self._dispatcher, self._wire)
        self._next_turn()

    def _next_turn(self, cancelled: object = None) -> None:
        if not self._stopping:
            self._task = self._loop.create_task(self._turn(), context=self._context.copy())
            self._task.add_done_callback(self._next_turn, context=self._context)

    async def _turn(self) -> None:
        outcome: BaseException | None = None
        try:
            if await self._conversation.take_turn():
                self._task.remove_done_callback(self._next_turn)
                return self._next_turn()  # A round of the loop sooner than the callback would.
        except BaseException as error:
            if concurrency.is_cancellation(error):
                raise
            outcome = error
        self._stopping = True
        self._inbox.put(outcome)

    async def _stop(self) -> None:
        if self._task:
            self._conversation.close()
            if self._task.cancel():
                await sys.modules["asyncio"].wait([self._task])


async def aserve(agent: Agent, trace_dir: PathLike | None) -> None:
    import anyio

    loop, serving = concurrency.current_loop(), anyio.CancelScope()
    assert loop
    scenarios = Scenarios(agent.name, trace_dir, _command())
    with OrderlyExit(lambda: loop.call_soon(serving.cancel)), protocol_streams() as wire, serving:
        try:
            await Conversation(Dispatcher(agent, scenarios, LoopHost()), wire).run()
        finally:
            await concurrency.suspend(scenarios.end(), shield=True)
