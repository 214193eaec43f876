"""Following a run folder as it grows, reading each line once.

A poll reads meta.json, then the open steps, then the ended ones. So a run that shows as ended has
all its steps, and a step that ends meanwhile is not missed. An ended step is kept as an offset.
"""

from collections.abc import Iterator

from tracebus.store import _format
from tracebus.store._format import RunFolderError, StepTotals
from tracebus.store._run import Run, load_run
from tracebus.store._step import Step


class RunRewritten(RunFolderError):
    """The folder no longer holds what a follower has read. Start over with a new follower."""


class RunFollower:
    """``run`` is as of the latest :meth:`poll`, and its totals cost no further reading."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.open_steps: dict[int, Step] = {}
        self._ended_file = run._file(_format.STEPS)
        self._open_file = run._file(_format.OPEN_STEPS)
        self._offsets: dict[int, int] = {}
        self._totals = StepTotals(0, {})

    def poll(self) -> Iterator[Step]:
        """Yield the steps that have ended since the last call, then those newly open or dead.

        Read it to the end. Raises :class:`RunFolderError` if the folder has become unreadable.
        """
        run = load_run(self.run.path)
        if (run.path, run.id) != (self.run.path, self.run.id) or self._ended_file.was_replaced():
            raise RunRewritten(f"{self.run.path} was rewritten while it was being read.")
        run._shared = self.run._shared
        status = run._open_status()
        if self._open_file.was_replaced():  # The writer removes it whenever no step is open.
            self._open_file = run._file(_format.OPEN_STEPS)
        opened = [line for _, line in self._open_file.read()]

        for offset, line in self._ended_file.read():
            self._offsets[line.step_id] = offset
            self.open_steps.pop(line.step_id, None)
            self._totals.add(line)
            yield Step(line, run._shared)

        for line in opened:
            if line.step_id not in self._offsets and line.step_id not in self.open_steps:
                line.status = ""
                self.open_steps[line.step_id] = Step(line, run._shared)
        run._totals = StepTotals(self._totals.step_count, dict(self._totals.usage_by_model))
        run.unreadable_lines = list(self._ended_file.unreadable)
        self.run = run
        for step in self.open_steps.values():
            if step.status != status:
                step.status = status
                yield step

    def step(self, step_id: int) -> Step | None:
        """A step that :meth:`poll` has yielded. One that has ended is read again, not kept."""
        offset = self._offsets.get(step_id)
        line = None if offset is None else self._ended_file.line_at(offset)
        return Step(line, self.run._shared) if line else self.open_steps.get(step_id)
