"""What is wrong with a run's files, as opposed to its agent. Values are decoded only on demand."""

from collections import deque
from collections.abc import Iterable

from tracebus.events import OPEN_STATUSES
from tracebus.store._facts import step_reference
from tracebus.store._format import SHARED, STEPS, RunFolderError
from tracebus.store._run import Run, snapshot_ids
from tracebus.store._step import Step, stored_tree
from tracebus.store._text import abridged, counted, printable

_FIELDS = ("input", "output", "metadata")


class RunDamage:
    """Add every step of one pass over the run, and then ask for the faults."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._ended = 0
        self._unreadable: list[Step] = []
        self._snapshots: set[str | None] = set()

    def add(self, step: Step, fields: Iterable[str] = _FIELDS) -> bool:
        """Whether the step's *fields* can be read. Its other values are taken to be sound."""
        self._ended += step.status not in OPEN_STATUSES
        self._snapshots.add(step.snapshot_id)
        try:
            for field in fields:
                stored_tree(step, field)
        except RunFolderError:
            self._unreadable.append(step)
            return False
        return True

    def add_quickly(self, step: Step) -> None:
        """Decodes only the values that lie partly in shared pieces."""
        if paths := step._line.shared:
            roots = [path[:1] for path in paths]
            self.add(step, [field for field in _FIELDS if [field] in roots])
        else:
            self.add(step, fields=())

    def faults(self, unreadable_snapshots: Iterable[str] = ()) -> list[str]:
        run, found = self.run, []
        if lines := run.unreadable_lines:
            found.append(f"steps.jsonl has unreadable lines ({abridged(lines)})")
        elif problem := self._miscount():
            found.append(problem)
        if self._unreadable:
            found.append(self._describe_unreadable())
        lost = set(unreadable_snapshots)
        # A branch made by the upstream SDK lacks the snapshots that its steps name.
        if not run._is_upstream and (wanted := set(filter(None, self._snapshots))):
            lost |= wanted.difference(snapshot_ids(run))
        if lost:
            found.append(f"the memory snapshot {printable(min(lost))} is missing or unreadable")
        return found

    def _miscount(self) -> str | None:
        if self.run.status in ("active", "killed"):
            return None
        promised = self.run.meta.get("step_count")
        if not isinstance(promised, int):
            file = self.run._file(STEPS)
            deque(file.read(), maxlen=0)
            return "steps.jsonl ends in half a line" if file.ends_in_half_a_line else None
        if self._ended < promised or (self._ended > promised and not self.run._is_upstream):
            steps = counted(promised, "step")
            return f"meta.json counts {steps}, but steps.jsonl holds {self._ended:,}"
        return None

    def _describe_unreadable(self) -> str:
        steps = sorted(self._unreadable, key=lambda step: step.step_id)
        if any(step._line.shared for step in steps):
            ids = abridged([f"#{step.step_id}" for step in steps])
            return f"the values of {ids} cannot be read: part of {SHARED} is missing or altered"
        others = f" and {len(steps) - 1:,} more" if len(steps) > 1 else ""
        return (
            f"the values of {step_reference(steps[0])}{others} cannot be read: steps.jsonl must "
            "be UTF-8, and the folder copied whole"
        )


def file_faults(run: Run, steps: Iterable[Step] | None = None) -> list[str]:
    damage = RunDamage(run)
    for step in run.steps() if steps is None else steps:
        damage.add_quickly(step)
    return damage.faults()
