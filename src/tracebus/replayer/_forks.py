"""The steps that a user names in ``overrides`` and ``live_from``."""

import logging

from tracebus.replayer._tape import Place, RecordedCall, Tape

# A step's id or, in a recording of several runs, a run's number from 1 and an id in that run.
StepChoice = int | Place


def overridden_call(tape: Tape, choice: StepChoice) -> RecordedCall:
    call = _call_at(tape, _locate(tape, choice))
    if call is None:
        raise ValueError(
            f"Step {choice} is no call of a tool or a model, so it has no result to replace. "
            "`tracebus show` lists the steps."
        )
    return call


def fork_point(tape: Tape, choice: StepChoice) -> Place:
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
