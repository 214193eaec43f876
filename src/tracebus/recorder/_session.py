"""A run that lasts as long as a ``with`` or ``async with`` block."""

from contextlib import nullcontext
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from tracebus.bus import Subscription
from tracebus.concurrency import Waits, block, can_await, defer_ctrl_c, suspend
from tracebus.events import LabelValue
from tracebus.recorder._control_flow import is_control_flow
from tracebus.recorder._process import find_scope, open_run
from tracebus.recorder._recording import Recording
from tracebus.recorder._scope import Scope
from tracebus.recorder._settings import PathLike, Settings, directory_if_asked


class Session:
    """Records the code in its block, and the tasks that this code starts, as one run.

    Get one from :func:`session`. Leaving the block ends the run, and waits until its folder is
    written and its sinks are drained, even under cancellation.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._entered: Scope | None = None

    @property
    def id(self) -> str:
        """The run's id, such as ``run_1a2b3c4d``, which is also its folder's name."""
        return self._recording.id

    @property
    def path(self) -> Path:
        """The run's folder, for :func:`load_run`."""
        if self._recording.path is None:
            raise RuntimeError("This run has no folder: code inside a sink is not recorded.")
        return self._recording.path

    @property
    def subscriptions(self) -> tuple[Subscription, ...]:
        """One for each of the session's sinks, for its ``statistics()``."""
        return self._recording.subscriptions

    def label(self, name: str, value: LabelValue | None, *, note: str = "") -> None:
        """Store a boolean, a number or a text beside the run. None takes the label away.

        Inside the block, the sinks get it too. ``tracebus compare`` takes True for good and False
        for bad. Raises TypeError or ValueError for another kind of value.
        """
        self._recording.label(name, value, note)

    @property
    def _recording(self) -> Recording:
        return self._top.recording

    @property
    def _top(self) -> Scope:
        if self._entered is None:
            raise RuntimeError("The run starts with its block: `with tracebus.session() as run:`.")
        return self._entered

    def __enter__(self) -> Self:
        recording = self._open(on_this_loop=False)
        try:
            block(recording.lines_written())
            recording.raise_if_broken()
        except BaseException as error:
            block(self._close(error, blocking=True))
            raise
        return self

    async def __aenter__(self) -> Self:
        defer_ctrl_c(Session.__aenter__, Session.__aexit__)
        recording = self._open(on_this_loop=True)
        try:
            await suspend(recording.lines_written(), shield=True)
            recording.raise_if_broken()
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        block(self._close(error, blocking=True))
        if error is None:
            self._recording.raise_if_broken()

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        if not can_await(error):
            return self.__exit__(_, error, __)
        await suspend(self._close(error, blocking=False), shield=True)
        if error is None:
            self._recording.raise_if_broken()

    def _open(self, *, on_this_loop: bool) -> Recording:
        if self._entered:
            raise RuntimeError("A session records one run. Call tracebus.session() for another.")
        self._entered = top = open_run(self._settings, on_this_loop=on_this_loop)
        top.recording.is_session = True
        top.__enter__()
        return top.recording

    def _close(self, error: BaseException | None, *, blocking: bool) -> Waits:
        self._top.__exit__()
        return end_run(self._recording, error, blocking=blocking)


def end_run(recording: Recording, error: BaseException | None, *, blocking: bool) -> Waits:
    """End the run of a block or a call, which has raised *error* if that is not None."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return recording.finish("success", blocking=blocking)
    if isinstance(error, GeneratorExit):  # Its consumer had seen enough.
        return recording.finish("success", reason="closed_early", blocking=blocking)
    if is_control_flow(error):
        return recording.finish("stopped", reason=type(error).__name__, blocking=blocking)
    return recording.finish("failure", error=error, blocking=blocking)


class _OwnRun(Session):
    """Entering it gives the top of its run."""

    def __enter__(self) -> Any:
        return super().__enter__()._top

    async def __aenter__(self) -> Any:
        return (await super().__aenter__())._top


def joined_run(source: str, trace_dir: PathLike | None = None) -> "nullcontext[Scope] | _OwnRun":
    """For a producer's ``with``: the current scope, or the top of a run of its own if none."""
    if scope := find_scope():
        return nullcontext(scope)
    return _OwnRun(Settings(source=source, directory=directory_if_asked(trace_dir)))
