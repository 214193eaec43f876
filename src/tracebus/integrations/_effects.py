"""What a tool does to its framework, which a replay has to do in the tool's place.

- An *effect* is a kind and some data. It is stored with the tool's call, as it happens.
- Only the outermost call is replayed, so it takes the effects of the calls inside it.
- A replay hands the data to the function that the framework's hook has given for that kind. A trace
  can name nothing else to run.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tracebus.concurrency import set_meanwhile
from tracebus.integrations._state import LentState
from tracebus.recorder import OpenStep, Recording, ask_to_run

Function = Callable[..., Any]

logger = logging.getLogger("tracebus")

_running: ContextVar["Effects | None"] = ContextVar("tracebus.effects", default=None)


@dataclass
class Effects:
    """What one call of a tool may do to its framework."""

    #: The objects that it may change.
    lent: Sequence[LentState] = ()
    _repeaters: dict[str, tuple[object, Function]] = field(default_factory=dict)
    _step: OpenStep | None = None

    def expect(self, kind: str, owner: object, repeat: Function) -> None:
        """Store what is noted on *owner* as *kind*. *repeat* gets the data, and may be async."""
        self._repeaters[kind] = owner, repeat

    def expect_calls(self, owner: object, target: object, *methods: str) -> None:
        """Repeat the calls of *target*'s *methods*, which :func:`noting` has wrapped."""
        for name in filter(lambda name: hasattr(target, name), methods):
            self.expect(name, owner, _calling(getattr(target, name)))

    @contextmanager
    def stored_in(self, step: OpenStep) -> Iterator[None]:
        outer = _running.get()
        if (outer and outer._step) or step.output_json:  # Or the tool's output is withheld.
            yield
            return
        for state in self.lent:
            step.guarded(state.watch, step.recording)
        self._step = step
        try:
            with set_meanwhile(_running, self):
                yield
        finally:
            self._step = None
            for state in self.lent:
                step.guarded(_store_changes, step, state)

    def repeat(self, kind: str, data: Any, recording: Recording, tool: str) -> object:
        for state in self.lent:
            if state.name == kind:
                state.repeat(data, recording, tool)
                return None
        return self._repeaters[kind][1](*data) if kind in self._repeaters else None


def _calling(method: Function) -> Function:
    return lambda args, kwargs: method(*args, **kwargs)


def _store_changes(step: OpenStep, state: LentState) -> None:
    batch = state.take_changes(step.recording)
    if batch and step.record:
        # First, since repeating the last effect may raise, as an interrupt does.
        step.record.effects.insert(0, (state.name, step.recording.capture(batch)))


def note_effect(kind: str, owner: object, describe: Callable[[], Sequence[object]]) -> None:
    """Say that the running tool, if there is one, does something to the framework's *owner*."""
    effects = _running.get()
    step = effects and effects._step
    if not (effects and step and kind in effects._repeaters):
        return
    expected_owner = effects._repeaters[kind][0]
    if (expected_owner is owner or (type(owner) is str and expected_owner == owner)) and (
        record := step.record
    ):
        capture = step.recording.capture
        step.guarded(lambda: record.effects.append((kind, capture(list(describe())))))


def noting(method: Function, owner_of: Callable[[Any], object] = lambda self: self) -> Function:
    """*method*, with each call noted as an effect of the kind that is its name."""

    def noted(self: object, /, *args: Any, **kwargs: Any) -> Any:
        if _running.get():
            note_effect(method.__name__, owner_of(self), lambda: (list(args), kwargs))
        return method(self, *args, **kwargs)

    return noted


def refuse_other_answer(tool: str) -> None:
    """A tool that waited for a person has got another answer than in the recording."""
    ask_to_run(f"The tool {tool!r} has got another answer than in the recording, so it")
    logger.warning("The tool %r has got another answer, but gives its recorded result.", tool)
