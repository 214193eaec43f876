"""The steps that a user names in ``overrides`` and ``live_from``, and when a replay goes live."""

import logging

from tracebus.replayer._options import ReplayOptions, StepChoice
from tracebus.replayer._tape import Place, RecordedCall, Tape


class Fork:
    """Where a replay leaves its recording. Once it *is_live*, a call with no recording runs."""

    def __init__(self, tape: Tape, options: ReplayOptions) -> None:
        self.overrides = {
            _overridden_call(tape, step): value for step, value in (options.overrides or {}).items()
        }
        self._point = None if options.live_from is None else _fork_point(tape, options.live_from)
        self._may_go_live = options.may_run_tools
        self._has_gone_live = options.on_miss == "live"
        self._calls_left = sum(map(self.comes_after, tape.calls))
        for call in self.overrides:
            if not self.comes_after(call):
                raise ValueError(f"{call} is overridden, but live_from makes it run for real.")

    def comes_after(self, call: RecordedCall) -> bool:
        return self._point is None or call.start < self._point

    def serves(self, call: RecordedCall) -> bool:
        """Count *call* as made. One from the fork on, or an override, makes the replay live."""
        if not self.comes_after(call):
            self._has_gone_live = True
            return False
        self._calls_left -= 1
        if self._may_go_live and call in self.overrides:
            self._has_gone_live = True
        return True

    @property
    def is_live(self) -> bool:
        return self._has_gone_live or (self._may_go_live and not self._calls_left)


def _overridden_call(tape: Tape, choice: StepChoice) -> RecordedCall:
    call = _call_at(tape, _locate(tape, choice))
    if call is None:
        raise ValueError(
            f"Step {choice} is no call of a tool or a model, so it has no result to replace. "
            "`tracebus show` lists the steps."
        )
    return call


def _fork_point(tape: Tape, choice: StepChoice) -> Place:
    place = _locate(tape, choice)
    call = _call_at(tape, place)
    return call.start if call else place


def _locate(tape: Tape, choice: StepChoice) -> Place:
    """Ids start again in each run, so a bare one means the first run in which it is a call."""
    places = [place for place in tape.owners if choice in (place, place[1])]
    if not places:
        raise ValueError(
            f"The recording has no step {choice!r}. Step ids are the integers that `tracebus show` "
            "prints."
        )
    calls = [place for place in places if _is_attempt(tape.owners[place], place)]
    if len(calls) > 1:
        logging.getLogger("tracebus").warning(
            "Step %s is a call in %d of the recorded runs, and the first is taken. Name the run as "
            "well, as in %s or %s.",
            *(choice, len(calls), *calls[:2]),
        )
    return (calls or places)[0]


def _is_attempt(call: RecordedCall | None, place: Place) -> bool:
    return call is not None and any(step.step_id == place[1] for step in (call.step, *call.retries))


def _call_at(tape: Tape, place: Place) -> RecordedCall | None:
    call = tape.owners[place]
    if call and not _is_attempt(call, place):
        raise ValueError(
            f"Step {place[1]} is inside {call}, which is replayed as a whole. Choose step "
            f"{call.step.step_id}."
        )
    return call
