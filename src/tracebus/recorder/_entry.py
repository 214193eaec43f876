"""An agent's entry function, whose arguments and result are those of its run.

Its call is an ordinary step, whose record names it as the entry. A run that was opened for it ends
with that step, so for a coroutine or a generator it lasts as long as they do.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from tracebus.concurrency import Waits, block, suspend
from tracebus.events import ErrorInfo
from tracebus.recorder._call import Call, StepOptions
from tracebus.recorder._process import find_scope, is_in_a_run, open_run
from tracebus.recorder._runs import session_settings
from tracebus.recorder._scope import Scope
from tracebus.recorder._session import end_run
from tracebus.recorder._settings import Settings
from tracebus.recorder._step import OpenStep
from tracebus.recorder._wrapping import wrap
from tracebus.store import CallRecord
from tracebus.values import module_name

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "_tracebus_entry"


@overload
def entry(function: F, /) -> F: ...
@overload
def entry(**session_options: Any) -> Callable[[F], F]: ...
def entry(function: Any = None, /, **session_options: Any) -> Any:
    """Mark the function that takes an agent's request and gives its answer.

    Its arguments and result become the run's ``input`` and ``output``, which ``tracebus show``
    prints and ``tracebus diff`` compares. ``tracebus replay RUN --call MODULE:NAME`` calls it again
    with that input. It may be plain or async, a method or a generator.

    A call outside any run opens one, which ends with the call. *session_options* are those of
    :func:`session`, and apply to such a run: ``@entry(tags=["support"])``.
    """
    session_settings(**session_options)  # Refuses a mistake now, and not at the first request.
    if function is None:
        return functools.partial(entry, **session_options)
    defined = getattr(function, "__func__", function)
    name = getattr(defined, "__qualname__", type(defined).__qualname__)
    place = f"{module_name(str(getattr(defined, '__module__', None)))}:{name}"

    def make_step(call: Call) -> OpenStep:
        scope = find_scope() if is_in_a_run() else None
        return _EntryStep(call, place, scope or session_settings(**session_options))

    wrapper = wrap(function, None, None, StepOptions(make_step=make_step))
    setattr(getattr(wrapper, "__func__", wrapper), _MARK, True)
    return wrapper


def is_entry(function: object) -> bool:
    return getattr(function, _MARK, False) is True


class _EntryStep(OpenStep):
    """It lies in the scope *where*, or else in a run of its own with those settings."""

    def __init__(self, call: Call, place: str, where: Scope | Settings) -> None:
        self._owns_run = isinstance(where, Settings)
        self._run_ending: Waits = iter(())
        if isinstance(where, Settings):
            where = open_run(where)
            where.recording.is_session = True
        arguments = where.recording.capture(call.request)
        super().__init__(where, "act", call.name, call.request, frozen_input=arguments.value)
        self.record = CallRecord(
            keywords=call.options.keywords, entry=place, input_shape=arguments.shape
        )

    def finish(
        self,
        status: str = "success",
        error: BaseException | ErrorInfo | None = None,
        *,
        wait: bool = True,
    ) -> None:
        # The exit handler ends the step of a call that is under way, and then its run.
        ends_run = self._owns_run and not self.metadata.get("open_at_exit")
        self._owns_run = False
        try:
            super().finish(status, error, wait=wait)
        finally:
            if ends_run:
                raised = error if isinstance(error, BaseException) else None
                self._run_ending = end_run(self.recording, raised, blocking=wait)
                if wait:
                    block(self._run_ending)

    async def written(self) -> None:
        await super().written()
        await suspend(self._run_ending, shield=True)
