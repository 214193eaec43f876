"""Calls that a framework announces, and that no hook may see.

A model that runs in the process sends no request, and a tool whose arguments are refused or whose
result is cached has no body to hold back. Such a call gets its step here, once it has ended, and
only if no other step has stood for it meanwhile. So no call has two steps.

A call is announced in the context in which it then runs, which tells parallel calls apart.
"""

import logging
from contextvars import ContextVar
from typing import Any

from tracebus.events import ErrorInfo, Usage
from tracebus.integrations._structure import StructureStep, source_under
from tracebus.integrations._tool_hooks import is_same_name, named_arguments
from tracebus.recorder import OpenStep, Scope, active_interceptor

logger = logging.getLogger("tracebus")

_announced: ContextVar[tuple["Announcement", ...]] = ContextVar("tracebus.announced", default=())


class Announcement:
    """*key* is for :func:`announced`, if the framework announces the end in the same context."""

    def __init__(
        self, scope: Scope, phase: str, name: str, input: object, key: object = None
    ) -> None:
        self.key = key
        self._scope = scope
        self._step = OpenStep(scope, phase, name, input, source=source_under(scope))
        self._step.metadata["unhooked"] = True
        self._waits = True
        if isinstance(scope, StructureStep):
            scope.loose_ends[self.abandon] = None
        if _LISTENER not in scope.watchers:
            scope.watchers += (_LISTENER,)
        _announced.set((*(each for each in _announced.get() if each._waits), self))

    def notice(self, step: OpenStep, parent: Scope) -> None:
        """Stop waiting if *step*, which has started under *parent*, stands for this call."""
        own = self._step
        if parent.step_id != self._scope.step_id:
            return
        if own.phase == "tool":
            is_this_call = step.phase != "reason" and is_same_name(own.name, step.name)
        else:  # The prompts of a batch are announced together, and each has its own step.
            is_this_call = step.phase == "reason" and not step.metadata.get("unhooked")
        if is_this_call:
            self._stop_waiting()

    def end(
        self,
        output: object = None,
        *,
        error: BaseException | str | None = None,
        usage: Usage | None = None,
        model: str | None = None,
        may_have_run: bool = True,
    ) -> None:
        """*may_have_run* is false where it is certain that none of the user's code has run."""
        if not self._stop_waiting():
            return
        step = self._step.start()
        if may_have_run and step.phase == "tool" and active_interceptor():
            logger.warning(
                "The replay could not hold back a call of the tool %r. It has run for real, unless "
                "the framework refused it.",
                step.name,
            )
        step.output, step.usage, step.model = output, usage, model
        if isinstance(error, BaseException):
            step.fail(error, wait=False)
        elif error is not None:
            step.finish("failure", ErrorInfo("Error", error), wait=False)
        else:
            step.finish(wait=False)

    def abandon(self, error: Any) -> None:
        """The framework never announced the end."""
        if self._stop_waiting():
            status = "failure" if isinstance(error, Exception) else "cancelled"
            self._step.start().finish(status, error, wait=False)

    def _stop_waiting(self) -> bool:
        waited, self._waits = self._waits, False
        if isinstance(self._scope, StructureStep):
            self._scope.loose_ends.pop(self.abandon, None)
        return waited


class _StepListener:
    """A watcher, which is called in the context of the code that starts a step."""

    def started(self, step: OpenStep, parent: Scope, input: object) -> None:
        for announcement in _announced.get():
            announcement.notice(step, parent)

    def finished(self, step: OpenStep) -> None:
        pass


_LISTENER = _StepListener()


def announced(key: object) -> Announcement | None:
    """The latest announcement with *key* in this context. None if a hook has seen its call."""
    return next((each for each in _announced.get()[::-1] if each._waits and each.key == key), None)


def announce_tool(scope: Scope, name: str, arguments: object, key: object = None) -> Announcement:
    return Announcement(scope, "tool", name, named_arguments(arguments), key)


def model_output(text: str, calls: list[tuple[str, object]]) -> dict[str, Any]:
    """The output of a ``reason`` step. Each of *calls* is a tool's name and its arguments."""
    asked = [{"name": name, "arguments": named_arguments(arguments)} for name, arguments in calls]
    return {"text": text, "tool_calls": asked} if asked else {"text": text}
