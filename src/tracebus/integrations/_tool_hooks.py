"""What the frameworks' tool hooks share.

- Only a tool's body is replaced, on a proxy made for one call. So the user's tool never changes,
  and the framework's validation, callbacks and error handling also run in a replay.
- A second hook that sees the same call, such as a decorator or the MCP client's, adds no step.
- What the body does to the framework is stored with the call, and a replay does it again.
"""

import functools
import inspect
import json
import pkgutil
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tracebus.concurrency import set_meanwhile
from tracebus.integrations._effects import Effects
from tracebus.integrations._hooks import Patches, warn_of_misfit
from tracebus.integrations._structure import source_under
from tracebus.recorder import (
    Call,
    OpenStep,
    Scope,
    StepOptions,
    aperform,
    innermost,
    perform,
    tool_decoration,
)

Function = Callable[..., Any]


# The innermost call that is running, and that has a step of its own.
_shown_call: ContextVar["HookedCall | None"] = ContextVar("tracebus.tool_call", default=None)


def named_arguments(arguments: object) -> dict[str, Any]:
    """A tool's arguments as an object, also if the model wrote them as JSON or as one value."""
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        return {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return arguments if isinstance(arguments, dict) else {"value": arguments}


def is_same_name(outer: str, inner: str) -> bool:
    """Frameworks change a name's case and spaces, and put that of its MCP server before it."""

    def words(name: str) -> str:
        return "_" + re.sub(r"[\W_]+", "_", name).strip("_").casefold()

    return words(outer).endswith(words(inner))


@contextmanager
def tool_patches(patches: Patches, library: str) -> Iterator[Patches]:
    """For the patches that hold tools back. If they do not fit, the library's others stay."""
    own = Patches()
    patches.on_undo(own.undo)
    try:
        yield own
    except Exception as error:
        own.undo()
        warn_of_misfit(library, error, "a replay cannot hold its tools back")


def swap_tool(
    patches: Patches, path: str, needs: set[str], proxy_for: Function, position: int = 0
) -> None:
    """Give the method at *path* a proxy of the tool that is its argument at *position*.

    The method has to use the attributes in *needs*. *proxy_for* gets the method's arguments, and
    returns None to leave the tool as it is.
    """
    class_path, _, name = path.rpartition(".")

    def swapping(method: Function) -> Function:
        if missing := needs.difference(inspect.unwrap(method).__code__.co_names):
            raise LookupError(f"{path} does not use {', '.join(sorted(missing))}")

        def plain(*args: Any, **kwargs: Any) -> Any:
            proxy = proxy_for(*args, **kwargs) if args[position:] else None
            if proxy is not None:
                args = (*args[:position], proxy, *args[position + 1 :])
            return method(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await plain(*args, **kwargs)

        return awaited if inspect.iscoroutinefunction(method) else plain

    patches.wrap(pkgutil.resolve_name(class_path), name, swapping)


class ToolProxy:
    """Passes for *tool* in everything but the *replaced* attributes."""

    def __init__(self, tool: Any, /, **replaced: object) -> None:
        vars(self).update(replaced, _proxied=tool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._proxied, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._proxied, name, value)

    __class__ = property(lambda self: type(self._proxied))


class ReturnedFailure(Exception):
    """Makes a failed step of a *result* by which a tool says that it has failed."""

    def __init__(self, message: str, result: object) -> None:
        super().__init__(message)
        self.result = result


@dataclass
class HookedCall:
    """One call of a tool, with the model's *arguments*, under *scope*."""

    scope: Scope
    name: str
    arguments: object
    #: The user's function. If ``@tracebus.tool`` withholds its input or output, so does this step.
    function: object = None
    #: Gives the message of a result that reports a failure.
    failure_in: Callable[[Any], str | None] = lambda result: None
    effects: Effects = field(default_factory=Effects)
    metadata: dict[str, Any] | None = None
    #: Tells apart the program's functions of one name.
    identity: str | None = None
    #: Is called with the step and the result, when the tool has really run.
    on_result: Callable[[OpenStep, Any], None] | None = None
    #: The result or the exception, for the functions that repeat effects.
    outcome: Any = None
    #: What a second hook of this call has seen fail, and a framework may pass on as plain text.
    _failure_below: str | None = None

    def body(self, function: Function, *, awaited: bool = False) -> Function:
        """*function* as this call's step. It keeps its signature, which frameworks read."""

        def plain(*args: Any, **kwargs: Any) -> Any:
            def run() -> Any:
                with self._running():
                    return self._checked(function(*args, **kwargs))

            recorded: list[tuple[str, Any]] = []
            try:
                with self._performing():
                    self.outcome = perform(self._call(recorded), run)
                return self.outcome
            finally:
                for kind, data in recorded:
                    self.effects.repeat(kind, data, self.scope.recording, self.name)

        async def asynchronous(*args: Any, **kwargs: Any) -> Any:
            async def run() -> Any:
                with self._running():
                    return self._checked(await function(*args, **kwargs))

            recorded: list[tuple[str, Any]] = []
            try:
                with self._performing():
                    self.outcome = await aperform(self._call(recorded), run)
                return self.outcome
            finally:
                for kind, data in recorded:
                    repeating = self.effects.repeat(kind, data, self.scope.recording, self.name)
                    if inspect.isawaitable(repeating):
                        await repeating

        awaited = awaited or inspect.iscoroutinefunction(function)
        return functools.wraps(function)(asynchronous if awaited else plain)

    def _call(self, recorded_effects: list[tuple[str, Any]]) -> Call:
        _, asked = tool_decoration(self.function) or (None, StepOptions())
        self.arguments = named_arguments(self.arguments)
        return Call(
            "tool",
            self.name,
            self.arguments,
            self.identity,
            options=StepOptions(
                phase=asked.phase,
                capture_input=asked.capture_input,
                capture_output=asked.capture_output,
            ),
            source=source_under(self.scope),
            metadata=self.metadata,
            on_effects=recorded_effects.extend,
        )

    @contextmanager
    def _performing(self) -> Iterator[None]:
        try:
            with self.scope.copy():
                yield
        except ReturnedFailure as failure:
            self.outcome = failure.result
        except Exception as error:
            self.outcome = error
            raise

    def _checked(self, result: Any) -> Any:
        message = self.failure_in(result)
        if message is None:
            message = self._failure_below
        if message is not None:
            if shown := _shown_call.get():
                shown._failure_below = message
            raise ReturnedFailure(message, result)
        if self.on_result and isinstance(step := innermost(), OpenStep):
            step.guarded(self.on_result, step, result)
        return result

    @contextmanager
    def _running(self) -> Iterator[None]:
        step = innermost()
        if not isinstance(step, OpenStep):  # An outer hook has made the step.
            yield
            return
        step.is_same_call = functools.partial(self._is_same_call, set())
        with set_meanwhile(_shown_call, self), self.effects.stored_in(step):
            yield

    def _is_same_call(self, seen: set[str | None], inner: Call) -> bool:
        """True once for each function, so that a tool's calls of itself are steps."""
        if inner.kind != "tool" or inner.identity in seen:
            return False
        decorated_as, _ = tool_decoration(self.function) or (None, None)
        if inner.name != decorated_as and not (
            is_same_name(self.name, inner.name) and _agree(self.arguments, inner.request)
        ):
            return False
        seen.add(inner.identity)
        return True


def _agree(outer: Any, inner: Any) -> bool:
    """Validation may have made objects of the model's arguments, so only plain ones can differ."""
    return isinstance(inner, dict) and all(
        inner[name] == value
        for name, value in outer.items()
        if isinstance(value, str | int | float) and isinstance(inner.get(name), str | int | float)
    )
