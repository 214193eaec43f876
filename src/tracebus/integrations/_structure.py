"""The steps that give a framework's run its shape: agents, nodes and hand-offs.

They are no calls, so their code runs again in a replay. They hold only what a reader needs, since
a framework's whole state has fresh ids in every run, and grows with every turn.
"""

import inspect
import logging
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from tracebus.events import ErrorInfo
from tracebus.integrations._hooks import is_instrumented
from tracebus.recorder import OpenStep, Scope, find_scope, first_item, innermost

Role = Literal["agent", "node", "handoff"]
Function = Callable[..., Any]

logger = logging.getLogger("tracebus")


class HookRequest:
    """A watcher that turns the hooks on below its step, whatever the rest of the process does."""

    source = "acp"  # That of the steps which the frameworks' hooks then make.

    def started(self, step: OpenStep, parent: Scope, input: object) -> None:
        pass

    def finished(self, step: OpenStep) -> None:
        pass


def _request_over(scope: Scope) -> HookRequest | None:
    return next((each for each in scope.watchers if isinstance(each, HookRequest)), None)


def hooked_scope() -> Scope | None:
    """Where a framework's next step belongs. None where hooks are idle."""
    if is_instrumented():
        return find_scope()
    scope = innermost()
    return find_scope() if scope and _request_over(scope) else None


def source_under(scope: Scope) -> str:
    return (_request_over(scope) or HookRequest).source


def under_current_step(function: Function) -> Function:
    """For work that a framework hands to a thread. The rest of its context stays behind."""
    scope = hooked_scope()
    if scope is None:
        return function

    def run(*args: Any, **kwargs: Any) -> Any:
        with scope.copy():
            return function(*args, **kwargs)

    return run


class StructureStep(OpenStep):
    """An ``act`` step, not yet started. *owner* is the framework's object that it stands for."""

    def __init__(
        self, scope: Scope, role: Role, name: str, input: object = None, owner: object = None
    ) -> None:
        super().__init__(scope, "act", str(name), input, source=source_under(scope))
        self.metadata["role"] = role
        self.owner = owner
        #: Each is called with this step's error, to end work below it that has not ended.
        self.loose_ends: dict[Callable[[Any], None], None] = {}

    def finish(
        self,
        status: str = "success",
        error: BaseException | ErrorInfo | None = None,
        *,
        wait: bool = True,
    ) -> None:
        for end in list(self.loose_ends):
            self.guarded(end, error)
        self.owner = None
        super().finish(status, error, wait=wait)

    @contextmanager
    def lasting(self) -> Iterator[None]:
        """Start the step, and finish it with the block. ``with step`` makes it the current one."""
        self.start()
        try:
            yield
        except GeneratorExit:  # The consumer of a stream has seen enough.
            self.finish(wait=False)
            raise
        except BaseException as error:
            self.fail(error, wait=False)
            raise
        self.finish(wait=False)


# Takes the scope and a function's arguments, and gives the step for that call of it, or None.
Describe = Callable[..., StructureStep | None]


def in_step(
    function: Function, describe: Describe, output: Callable[[Any], object] | None = None
) -> Function:
    """*function*, of any of the four kinds, with a step around each of its calls.

    *output* gives what the step shows of a result. A call that only hands on to another method of
    the same owner, as ``invoke`` does to ``stream``, shares its step.
    """

    def step_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> StructureStep | None:
        scope = hooked_scope()
        try:
            step = describe(scope, *args, **kwargs) if scope else None
        except TypeError:  # The function has its own error for such arguments.
            return None
        except Exception:
            logger.exception("tracebus could not record a call of %s.", function)
            return None
        if step and step.owner is not None and step.owner is getattr(scope, "owner", None):
            return None
        return step

    def returned(step: StructureStep, result: Any) -> Any:
        if output:
            step.guarded(lambda: setattr(step, "output", output(result)))
        return result

    def plain(*args: Any, **kwargs: Any) -> Any:
        step = step_for(args, kwargs)
        if step is None:
            return function(*args, **kwargs)
        with step.lasting(), step:
            return returned(step, function(*args, **kwargs))

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        step = step_for(args, kwargs)
        if step is None:
            return await function(*args, **kwargs)
        with step.lasting(), step:
            return returned(step, await function(*args, **kwargs))

    def streamed(*args: Any, **kwargs: Any) -> Any:
        generator, step = function(*args, **kwargs), step_for(args, kwargs)
        if step is None:
            return generator
        drive = _async_items if inspect.isasyncgen(generator) else _items
        return drive(generator, step)

    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return streamed
    return awaited if inspect.iscoroutinefunction(function) else plain


def _items(generator: Generator[Any, Any, Any], step: StructureStep) -> Generator[Any, Any, Any]:
    """The generator's code runs under the step. The consumer's, between items, does not."""
    with step.lasting():
        try:
            while True:
                with step:
                    item = next(generator)
                yield item
        except StopIteration as stop:
            return stop.value
        finally:
            with step:
                generator.close()


async def _async_items(generator: Any, step: StructureStep) -> AsyncGenerator[Any, Any]:
    with step.lasting():
        next_item = first_item(generator)
        try:
            while True:
                with step:
                    item = await next_item
                yield item
                next_item = anext(generator)
        except StopAsyncIteration:
            return
        finally:
            with step:
                await generator.aclose()
