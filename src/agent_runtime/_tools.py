"""Python functions as tools. Both engines call them through `Toolbox.call`."""

import asyncio
import contextlib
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
from ._commuter import Commuter
from ._concurrency import call_user
from ._current_call import QUESTION_KEY, CallContext, Unanswered, current_call
from ._failure import Failure, describe
from ._values import NotJSON, Object, admit, export

# How many plain tools of one run may be running at once; further calls wait their turn.
MAX_THREADS = 512


class Tool:
    def __init__(
        self, function: Callable[..., Any], schema: Object | None = None, description: str = ""
    ) -> None:
        self.function = function
        self.description = description
        self._schema = schema
        self.is_async = is_async(function)

    def call(self, arguments: Object) -> Any:
        try:
            return self.function(**arguments)
        except StopIteration as error:  # A coroutine would turn it into a RuntimeError.
            raise Failure(describe(error)) from error

    # Read at the first call, by when the types that the annotations name are defined.
    @functools.cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.function, self._schema)


class Toolbox:
    """The tools of one run, by `name@version`."""

    def __init__(self, tools: dict[str, Tool]) -> None:
        self._tools = tools.copy()
        self._threads = anyio.Semaphore(MAX_THREADS, fast_acquire=True)
        self.refs: Collection[str] = self._tools.keys()
        # By span. A model's validators run once, whether or not the call is recorded.
        self._converted: dict[str, Object] = {}

    def signature(self, ref: str) -> Signature:
        tool = self._tools[ref]
        documented = getattr(tool.function, "func", tool.function)  # Not functools.partial.
        description = tool.description or inspect.getdoc(documented) or ""
        return Signature(description, tool.parameters.schema)

    def arguments_for(self, ref: str, args: Object, span_id: str) -> Object:
        """Return *args* as the tool will get them, in the call of that span."""
        try:
            self._converted[span_id] = self._convert(ref, args)
        except Exception:  # The call meets it again, and fails with it.
            return args
        return self._converted[span_id]

    def _convert(self, ref: str, args: Object) -> Object:
        arguments: Object = export(args)
        self._tools[ref].parameters.convert(arguments)
        return arguments

    def commuter_for(self, ref: str) -> Commuter | None:
        is_plain = ref in self._tools and not self._tools[ref].is_async
        return Commuter(self._threads) if is_plain else None

    async def call(self, ref: str, args: Object, context: CallContext) -> Object:
        """Call a tool and return a copy of its result. Its exception is raised as itself.

        When cancelled, a plain tool is left to finish on its thread, since none can be stopped.
        """
        tool, commuter = self._tools[ref], context.commuter
        arguments = self._converted.pop(context.span_id, None) or self._convert(ref, args)
        token = current_call.set(context)
        try:
            if commuter and commuter.is_away:
                context.on_thread = BackgroundCall(tool.call, arguments)
                result = await commuter.call(context.on_thread)
            else:
                await anyio.lowlevel.checkpoint_if_cancelled()
                result = await self._call_from_loop(tool, arguments, context)
            if type(result) is not dict and inspect.isawaitable(result):
                if commuter and commuter.is_away:
                    await commuter.go_home()
                result = await call_user(lambda: result)
        except (Unanswered, BaseExceptionGroup) as error:
            if isinstance(error, BaseExceptionGroup) and error.split(Unanswered)[1]:
                raise
            return {QUESTION_KEY: context.open_question}
        except asyncio.CancelledError as error:
            if not ((commuter and commuter.is_away) or is_stray_cancellation(error)):
                raise
            # A task group would take this for its own cancellation, and lose the item.
            raise Failure("something that it awaited was cancelled") from error
        finally:
            with contextlib.suppress(ValueError):  # The coroutine is collected, in another context.
                current_call.reset(token)
        return tool_output(result)

    async def _call_from_loop(self, tool: Tool, arguments: Object, context: CallContext) -> Any:
        if tool.is_async:
            return await call_user(tool.call, arguments)
        async with self._threads:
            context.on_thread = unlimited_pool.start(BackgroundCall(tool.call, arguments))
            return await context.on_thread.async_result()


def tool_output(result: object) -> Object:
    if not isinstance(result, dict):
        raise Failure(f"it must return a dict, not {type(result).__name__}")
    try:
        output: Object = admit(result)
    except NotJSON as error:
        raise Failure(f"its result is not JSON: {error}") from None
    return output
