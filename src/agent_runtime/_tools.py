"""Python functions as tools. Both engines call them through `Toolbox.call`."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import anyio
import anyio.lowlevel

from tracebus.bus import is_async
from tracebus.concurrency import BackgroundCall, is_stray_cancellation, unlimited_pool

from ._annotations import Parameters
from ._bundle.model import Signature
from ._concurrency import call_user
from ._failure import Failure, describe
from ._values import NotJSON, Object, admit, export

# How many plain tools of one run may be running at once; further calls wait their turn.
MAX_THREADS = 512


class Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.is_async = is_async(function)

    def call(self, arguments: Object) -> Any:
        try:
            return self.function(**arguments)
        except StopIteration as error:  # A coroutine would turn it into a RuntimeError.
            raise Failure(describe(error)) from error

    # Read at the first call, by when the types that the annotations name are defined.
    @functools.cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.function)


class Toolbox:
    """The tools of one run, by `name@version`."""

    def __init__(self, tools: dict[str, Tool]) -> None:
        self._tools = tools.copy()
        self._threads = anyio.Semaphore(MAX_THREADS, fast_acquire=True)
        self.refs: Collection[str] = self._tools.keys()

    def signature(self, ref: str) -> Signature:
        tool = self._tools[ref]
        documented = getattr(tool.function, "func", tool.function)  # Not functools.partial.
        return Signature(inspect.getdoc(documented) or "", tool.parameters.schema)

    async def call(self, ref: str, args: Object, span_id: str = "") -> Object:
        """Call a tool and return a copy of its result. Its exception is raised as itself.

        When cancelled, a plain tool is left to finish on its thread, since none can be stopped.
        """
        tool = self._tools[ref]
        arguments = export(args)
        tool.parameters.convert(arguments)
        call = functools.partial(tool.call, arguments)
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            result = await (call_user(call) if tool.is_async else self._call_on_thread(call))
            if type(result) is not dict and inspect.isawaitable(result):
                result = await call_user(lambda: result)
        except asyncio.CancelledError as error:
            if not is_stray_cancellation(error):
                raise
            # A task group would take this for its own cancellation, and lose the item.
            raise Failure("something that it awaited was cancelled") from error
        return tool_output(result)

    async def _call_on_thread(self, call: Callable[[], Any]) -> Any:
        async with self._threads:
            return await unlimited_pool.start(BackgroundCall(call)).async_result()


def tool_output(result: object) -> Object:
    if not isinstance(result, dict):
        raise Failure(f"it must return a dict, not {type(result).__name__}")
    try:
        output: Object = admit(result)
    except NotJSON as error:
        raise Failure(f"its result is not JSON: {error}") from None
    return output
