"""What ``tracebus tail`` reports: the runs of a folder as they start, take steps and end."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from tracebus.cli._terminal import complain
from tracebus.events import OPEN_STATUSES
from tracebus.store import (
    META,
    Listing,
    Run,
    RunFolderError,
    RunFolders,
    RunFollower,
    RunRewritten,
    Step,
)

# Work that outlives its run can still add steps, so a run is watched this long after its last.
_LINGER_SECONDS = 10.0
_LINGERING_POLL_SECONDS = 1.0


class News(Struct, frozen=True):
    kind: Literal["run_started", "step", "run_ended"]
    run: Run
    step: Step | None = None


class _Followed:
    """*backlog* is how many of the steps that have already ended to report; None for all."""

    def __init__(self, run: Run, backlog: int | None) -> None:
        self.ended = False
        self._follower = RunFollower(run)
        self._backlog = backlog
        self._announced = False
        self._latest_news = time.monotonic()
        self._next_poll = 0.0
        self._warned_lines = 0

    @property
    def over(self) -> bool:
        busy = any(step.status == "running" for step in self._follower.open_steps.values())
        return self.ended and not busy and time.monotonic() - self._latest_news > _LINGER_SECONDS

    def poll(self) -> Iterator[News]:
        if self.ended:
            if time.monotonic() < self._next_poll:
                return
            self._next_poll = time.monotonic() + _LINGERING_POLL_SECONDS
        follower = self._follower
        steps: Iterable[Step] = follower.poll()
        if not self._announced:
            self._announced = True
            yield News("run_started", follower.run)
            if self._backlog is not None:
                ended = (step for step in steps if step.status not in OPEN_STATUSES)
                steps = [*deque(ended, self._backlog), *follower.open_steps.values()]
        for step in steps:
            self._latest_news = time.monotonic()
            yield News("step", follower.run, step)
        run = follower.run
        for number in run.unreadable_lines[self._warned_lines :]:
            complain(f"warning: skipped unreadable line {number} of {run.path / 'steps.jsonl'}")
        self._warned_lines = len(run.unreadable_lines)
        if run.status != "active" and not self.ended:
            self.ended, self._latest_news = True, time.monotonic()
            yield News("run_ended", run)


class FolderWatcher:
    """Runs that ended before the first poll are passed over, unless *folder* is itself a run."""

    def __init__(self, folder: Path, backlog: int) -> None:
        self._folders = RunFolders(folder)
        self._only = self._folders.only
        self._backlog: int | None = backlog
        self._listing: Listing | None = None
        self._seen: set[str] = set()
        self._unseen: list[str] = []
        self._followed: dict[str, _Followed] = {}

    @property
    def finished(self) -> bool:
        """Only a single run comes to an end; a folder can always get another."""
        return self._only in self._seen and all(run.ended for run in self._followed.values())

    def poll(self) -> Iterator[News]:
        known = self._listing
        if not (
            known
            and known.stamp
            and known.stamp == self._folders.listing_stamp(known.other_folders)
        ):
            self._listing = self._folders.listing()
            self._seen.intersection_update(self._listing.names)
            self._unseen = sorted(set(self._listing.names) - self._seen)
        unseen, self._unseen = self._unseen, []
        for name in unseen:
            # A folder that is being made or copied gets its meta.json later.
            if self._only or os.path.exists(self._folders.directory / name / META):
                self._seen.add(name)
                self._take_on(name)
            else:
                self._unseen.append(name)
        self._backlog = None
        for name, followed in list(self._followed.items()):
            try:
                yield from followed.poll()
                if followed.over:
                    del self._followed[name]
            except RunFolderError as error:
                del self._followed[name]
                if isinstance(error, RunRewritten):
                    self._seen.discard(name)
                    self._unseen.append(name)
                elif not followed.ended:
                    self._report(error)

    def _take_on(self, name: str) -> None:
        try:
            run = self._folders.load(name)
        except RunFolderError as error:
            return self._report(error)
        if self._backlog is None or run.status == "active" or self._only:
            self._followed[name] = _Followed(run, self._backlog)

    def _report(self, error: RunFolderError) -> None:
        if self._only:
            raise error
        complain(f"warning: {error}")
