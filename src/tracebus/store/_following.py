"""Following a run folder as it grows, reading each line once."""

from collections.abc import Iterator

from tracebus.events import Usage
from tracebus.store import _format
from tracebus.store._format import RunFolderError, add_usage
from tracebus.store._run import Run, load_run
from tracebus.store._step import Step


class RunRewritten(RunFolderError):
    """What a follower has read is no longer what the folder holds. A new one can start over."""


class RunFollower:
    """``run`` is as of the latest :meth:`poll`, and its totals cost no further reading."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.open_steps: dict[int, Step] = {}
        self._ended = run._file(_format.STEPS)
        self._opened = run._file(_format.OPEN_STEPS)
        self._offsets: dict[int, int] = {}
        self._count = 0
        self._usage: dict[str, Usage] = {}

    def poll(self) -> Iterator[Step]:
        """Yield the steps that have ended since the last call, then those newly open or orphaned.

        Read it to the end. Raises :class:`RunFolderError` if the folder has become unreadable.
        """
        # In this order, a run that has ended has all its steps, and no step falls between files.
        run = load_run(self.run.path)
        if (run.path, run.id) != (self.run.path, self.run.id) or self._ended.was_replaced():
            raise RunRewritten(f"{self.run.path} was rewritten while it was being read.")
        status = run._open_status()
        if self._opened.was_replaced():  # The writer removes it whenever no step is open.
            self._opened = run._file(_format.OPEN_STEPS)
        opened = [line for _, line in self._opened.read()]

        for offset, line in self._ended.read():
            self._offsets[line.step_id] = offset
            self.open_steps.pop(line.step_id, None)
            self._count += 1
            if line.usage:
                add_usage(self._usage, line.model, line.usage)
            yield Step(line, run.path)

        for line in opened:
            if line.step_id not in self._offsets and line.step_id not in self.open_steps:
                line.status = ""
                self.open_steps[line.step_id] = Step(line, run.path)
        run._totals = self._count, dict(self._usage)
        run.unreadable_lines = list(self._ended.unreadable)
        self.run = run
        for step in self.open_steps.values():
            if step.status != status:
                step.status = status
                yield step

    def step(self, step_id: int) -> Step | None:
        """A step that :meth:`poll` has yielded. One that has ended is read again, not kept."""
        offset = self._offsets.get(step_id)
        line = None if offset is None else self._ended.line_at(offset)
        return Step(line, self.run.path) if line else self.open_steps.get(step_id)
