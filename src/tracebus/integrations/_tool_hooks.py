"""What the frameworks' tool hooks share.

- A hook acts only where a recorder is set for it. Anywhere else it passes the call on untouched.
- Only a tool's body is replaced, on a proxy made for one call. So the user's tool never changes,
  and the framework's validation, callbacks and error handling also run in a replay.
- A hook that does not fit its framework warns once, and from then on passes every call on.
"""

import functools
import inspect
import logging
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from tracebus.concurrency import os_rlock
from tracebus.recorder import Call, Scope, aperform, perform

Function = Callable[..., Any]

logger = logging.getLogger("tracebus")


class ToolRecorder(Protocol):
    """Says how a framework's tool call is described, and under which step it belongs."""

    def hooked_call(self, name: str, arguments: object, key: object) -> Call: ...

    def parent(self) -> Scope: ...


class ToolHook:
    """*install* runs once, if the program has loaded *package*. It raises if it does not fit."""

    def __init__(self, package: str, install: Callable[[], None]) -> None:
        self.recorder: ContextVar[ToolRecorder | None] = ContextVar(package, default=None)
        self.plugins: list[Any] = []  # For a framework that takes its hook as a run's argument.
        self._package = package
        self._install: Callable[[], None] | None = install
        self._lock = os_rlock()
        self._fits = True

    @contextmanager
    def recording(self, recorder: ToolRecorder) -> Iterator[None]:
        with self._lock, self._standing_aside_on_error():
            if self._install and self._package in sys.modules:
                install, self._install = self._install, None
                install()
        token = self.recorder.set(recorder)
        try:
            yield
        finally:
            self.recorder.reset(token)

    def patch(self, path: str, needs: set[str], proxy_for: Function, position: int = 0) -> None:
        """Give the method at *path* a proxy of the tool that is its argument at *position*.

        The method has to use the attributes in *needs*. *proxy_for* gets the method's arguments,
        and returns None to leave the tool as it is.
        """
        class_path, _, name = path.rpartition(".")
        owner = pkgutil.resolve_name(class_path)
        method = getattr(owner, name)
        if missing := needs.difference(inspect.unwrap(method).__code__.co_names):
            raise LookupError(f"{path} does not use {', '.join(sorted(missing))}")

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._standing_aside_on_error():
                proxy = proxy_for(*args, **kwargs) if self._fits and args[position:] else None
                if proxy is not None:
                    args = (*args[:position], proxy, *args[position + 1 :])
            return method(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await plain(*args, **kwargs)

        patched = awaited if inspect.iscoroutinefunction(method) else plain
        setattr(owner, name, functools.wraps(method)(patched))

    @contextmanager
    def _standing_aside_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fits = False
            logger.warning(
                "tracebus does not fit this version of %s (%r), so its tools run for real in a "
                "replay. Decorate them with @tracebus.tool, or upgrade tracebus.",
                *(self._package, error),
            )


class ToolProxy:
    """Passes for *tool* in everything but the *replaced* attributes."""

    def __init__(self, tool: Any, **replaced: Function) -> None:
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
    """One call of a tool.

    *key* gives the id under which the framework announces the call that is running, if it has one.
    *failure_in* gives the message of a result that reports a failure.
    """

    recorder: ToolRecorder
    name: str
    arguments: object
    key: Callable[[], object] = lambda: None
    failure_in: Callable[[Any], str | None] = lambda result: None

    def body(self, function: Function, *, awaited: bool = False) -> Function:
        """*function* as this call's step. It keeps its signature, which frameworks read."""

        def plain(*args: Any, **kwargs: Any) -> Any:
            call = self.recorder.hooked_call(self.name, self.arguments, self.key())
            try:
                with self.recorder.parent().copy():
                    return perform(call, lambda: self._checked(function(*args, **kwargs)))
            except ReturnedFailure as failure:
                return failure.result

        async def asynchronous(*args: Any, **kwargs: Any) -> Any:
            async def run() -> Any:
                return self._checked(await function(*args, **kwargs))

            call = self.recorder.hooked_call(self.name, self.arguments, self.key())
            try:
                with self.recorder.parent().copy():
                    return await aperform(call, run)
            except ReturnedFailure as failure:
                return failure.result

        awaited = awaited or inspect.iscoroutinefunction(function)
        return functools.wraps(function)(asynchronous if awaited else plain)

    def _checked(self, result: Any) -> Any:
        message = self.failure_in(result)
        if message is not None:
            raise ReturnedFailure(message, result)
        return result
