"""Replaying a recording."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

from tracebus.concurrency import block, can_await, suspend
from tracebus.recorder import PathLike, Session
from tracebus.replayer._files import describe_files
from tracebus.replayer._options import OnMiss
from tracebus.replayer._replayer import Replayer, describe_unused
from tracebus.store import Run, Step, find_run, trace_directory
from tracebus.values import Masking


class Replay:
    """A replay for one ``with`` or ``async with`` block. Get one from :func:`replay`.

    Leaving the block raises the first :class:`ReplayError`, even if the agent has caught it.
    """

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer

    @property
    def id(self) -> str:
        """The id of the run at :attr:`path`."""
        return self._replayer.first_recording().id

    @property
    def path(self) -> Path:
        """The folder of the run that the replay records.

        That is the first run that the agent opens. If it opens none, the replay has its own.
        """
        path = self._replayer.first_recording().path
        assert path
        return path

    @property
    def unused(self) -> list[Step]:
        """The recorded calls that the agent has not made, up to ``live_from``."""
        return self._replayer.unused

    @property
    def drifts(self) -> list[str]:
        """How each call that ``on_miss="nearest"`` has answered differs from its recording."""
        return list(self._replayer.drifts)

    @property
    def files_written(self) -> list[str]:
        """The files that the agent has changed for real, if the origin was instrumented."""
        return self._replayer.files_written

    def __enter__(self) -> Self:
        self._replayer.warn_if_empty()
        self._replayer.open(in_this_context=True)
        return self

    async def __aenter__(self) -> Self:
        return self.__enter__()

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        block(self._replayer.close(error))
        self._conclude(error)

    async def __aexit__(
        self, _: object, error: BaseException | None, __: TracebackType | None
    ) -> None:
        if not can_await(error):
            return self.__exit__(_, error, __)
        await suspend(self._replayer.close(error), shield=True)
        self._conclude(error)

    def _conclude(self, error: BaseException | None) -> None:
        self._replayer.conclude(error)
        if unused := self.unused:
            logging.getLogger("tracebus").warning("%s", describe_unused(unused))
        if files := self.files_written:
            logging.getLogger("tracebus").warning("%s", describe_files(files))


def replay(
    run: Run | Session | Replay | PathLike,
    *,
    ignore: Iterable[str] = (),
    overrides: Mapping[int, object] | None = None,
    live_from: int | None = None,
    on_miss: OnMiss = "raise",
    live: Literal["models"] | None = None,
    strict: bool = False,
    allow: Iterable[str] = (),
    trace_dir: PathLike | None = None,
    masking: Masking | bool | None = None,
) -> Replay:
    """Run the agent's code again, while tool and model calls return what *run* recorded.

    Use it in ``with`` or ``async with``. *run* is a run, a session, a folder or the start of an id.
    Calls are matched by function and arguments, and one with no recording raises
    :class:`ReplayDivergence`. The replay is recorded too, as a run of its own.

    - *ignore*: arguments that need not match, such as ``"now"`` or ``"messages.id"``.
    - *overrides*: other results, by the step ids of ``tracebus show``. An exception is raised.
    - *live_from*: the id of the step from which calls run for real.
    - *on_miss*: for a call with no recording, ``"nearest"`` gives the answer of the most similar
      recorded call and logs the difference, and ``"live"`` lets it run for real.
    - *live*: ``"models"`` asks the real model, while tools are still held back.
    - *strict*: a recorded call that the agent does not make is a divergence too.
    - *allow*: connections and programs that may happen for real outside any call, as in
      ``["localhost:5432", "git"]``. Others are a divergence, if *run* was instrumented.
    - *trace_dir*: where an id is looked up, and the replay's run is written.
    - *masking*: for that run. By default that of the run around the block.
    """

    reference = run.path if isinstance(run, Run | Session | Replay) else run
    if not isinstance(reference, str | os.PathLike) or not reference:
        raise TypeError(f"replay takes a run, its folder or its id, not {run!r}.")
    origin = find_run(os.fspath(reference), trace_directory(trace_dir))
    replayer = Replayer(
        [origin],
        ignore=ignore,
        overrides=overrides,
        live_from=live_from,
        on_miss=on_miss,
        live=live,
        strict=strict,
        allow=allow,
        trace_dir=trace_dir,
        masking=masking,
    )
    return Replay(replayer)
