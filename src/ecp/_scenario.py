"""Recording a server's requests: each as a step, in the run of its scenario."""

from typing import Any

from ecp._calls import CallLog
from tracebus import recorder
from tracebus.concurrency import Waits, os_rlock
from tracebus.events import ErrorInfo


class Scenarios:
    """Requests join the current run. With none, each scenario is a run of its own.

    *target* is the command or address that reaches this agent again.
    """

    def __init__(
        self, agent_name: str, trace_dir: recorder.PathLike | None, target: str | None
    ) -> None:
        self.target = target
        #: The run around a server whose requests arrive on another thread.
        self.outer: recorder.Scope | None = None
        self._settings = recorder.Settings(
            source="ecp",
            agent_version=agent_name,  # What listings show as a run's agent. ECP has no version.
            directory=recorder.directory_if_asked(trace_dir),
            metadata={"agent": agent_name},
        )
        self._own: recorder.Scope | None = None
        self._error: BaseException | None = None
        self._lock = os_rlock()

    def begin(self, method: str, params: object) -> "Request":
        parent = recorder.find_scope() or self.outer
        if parent is None or parent.recording.stopped:
            with self._lock:
                parent = self._own = self._own or recorder.open_run(self._settings)
        return Request(self, parent, method, params)

    def hook_failed(self, recording: recorder.Recording, error: BaseException) -> None:
        if self._own and recording is self._own.recording:
            self._error = self._error or error

    def end(self) -> Waits:
        """End the scenario's own run, if it has one. The next request starts another."""
        with self._lock:
            own, error = self._own, self._error
            self._own = self._error = None
        if own is None:
            return iter(())
        return own.recording.finish("failure" if error else "success", error=error)


class Request:
    """A request in progress. Hooks run inside its ``scope``, where ``calls`` sees their steps."""

    __slots__ = ("_scenarios", "_step", "calls", "scope")

    def __init__(
        self, scenarios: Scenarios, parent: recorder.Scope, method: str, params: object
    ) -> None:
        self._scenarios = scenarios
        self.calls = CallLog(parent.recording.masking)
        self._step = None
        # A step that nobody hears would cost as much as all the rest of a quick request.
        if parent.recording.channel.has_receivers:
            self._step = recorder.OpenStep(parent, "act", method, params, source="ecp").start()
            if method == "agent/initialize":
                self._step.metadata["target"] = scenarios.target
        self.scope = self._step or parent.copy()
        self.scope.watchers += (self.calls,)

    def succeed(self, result: Any) -> None:
        self.calls.closed = True
        if step := self._step:
            step.output = self.calls.for_the_record(result)
            step.finish(wait=False)

    def refuse(self, reason: str) -> None:
        if step := self._step:
            step.finish("failure", ErrorInfo("Refusal", reason, "ecp"), wait=False)

    def fail(self, error: BaseException, *, cancelled: bool) -> None:
        self.calls.closed = True
        if step := self._step:
            step.finish("cancelled" if cancelled else "failure", error, wait=False)
        if not cancelled:
            self._scenarios.hook_failed(self.scope.recording, error)
