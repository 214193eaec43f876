"""The run that a server's requests are recorded in."""

import threading

from tracebus.bus import Waits
from tracebus.recorder import PathLike, Recording, Scope, Settings, directory_if_asked, find_scope


class Scenarios:
    """Requests join the current run. With none, each scenario is a run of its own.

    *target* is the command or address that reaches this agent again.
    """

    def __init__(self, agent_name: str, trace_dir: PathLike | None, target: str | None) -> None:
        self.target = target
        #: The run around a server whose requests arrive on another thread.
        self.outer: Scope | None = None
        self._settings = Settings(
            source="ecp", directory=directory_if_asked(trace_dir), metadata={"agent": agent_name}
        )
        self._own: Recording | None = None
        self._error: BaseException | None = None
        self._lock = threading.RLock()

    def scope(self) -> Scope:
        scope = find_scope() or self.outer
        if scope and not scope.recording.stopped:
            return scope
        with self._lock:
            if self._own is None:
                self._own = Recording(self._settings)
            return self._own.root

    def hook_failed(self, recording: Recording, error: BaseException) -> None:
        if recording is self._own:
            self._error = self._error or error

    def end(self) -> Waits:
        """End the scenario's own run, if it has one. The next request starts another."""
        with self._lock:
            recording, error = self._own, self._error
            self._own = self._error = None
        if recording is None:
            return iter(())
        return recording.finish("failure" if error else "success", error=error)
