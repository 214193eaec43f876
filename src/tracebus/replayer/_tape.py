"""The calls of a recording, indexed by function and arguments.

Only the outermost calls are here: the steps inside a call are replayed along with it. A call is
used once, and equal calls are used in their recorded order.
"""

import difflib
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import Any

import msgspec

from tracebus import store
from tracebus.analysis import (
    Ignored,
    NotCompared,
    describe_difference,
    equal_but_for_old_stand_ins,
    find_unrecorded,
)
from tracebus.events import MASK
from tracebus.recorder import Call
from tracebus.replayer._errors import ReplayError
from tracebus.replayer._identities import Identities
from tracebus.replayer._long_requests import without_common_parts
from tracebus.replayer._nearest import distance_from
from tracebus.replayer._reruns import Reruns
from tracebus.values import (
    Fingerprints,
    FirstSight,
    Masking,
    canonical_json,
    equal_but_for_masks,
    freeze,
)

_MOST_COMPARED = 50
_MOST_LONG_COMPARED = 4
_MOST_DIFFERENCES_SHOWN = 8

# A run's number, from 1, and the id of a step in it.
Place = tuple[int, int]
# A call's kind, name and identity.
_Function = tuple[str | None, str, str | None]


@dataclass(slots=True, eq=False)
class RecordedCall:
    """*step* is the last attempt, after the *retries*. *rank* orders calls by their ends."""

    run: store.Run
    step: store.Step
    header: store.CallHeader
    start: Place
    rank: int
    retries: list[store.Step] = field(default_factory=list)
    used: bool = False
    drifted: bool = False  # Whether it has answered a call with other arguments.

    @property
    def first_attempt(self) -> store.Step:
        return self.retries[0] if self.retries else self.step

    @property
    def arguments(self) -> Any:
        return self.first_attempt.input

    @property
    def ended(self) -> float:
        """In seconds since 1970."""
        start = self.step.start_time.timestamp() if self.step.start_time else 0
        return start + (self.step.duration_ms or 0) / 1000

    def __str__(self) -> str:
        return f"step {self.step.step_id} ({store.printable(self.step.name)}) of {self.run.id}"


# Takes the live arguments, and recorded calls with theirs. Gives the call that counts as equal.
ChooseAlike = Callable[[bytes, Iterator[tuple[RecordedCall, bytes]]], RecordedCall | None]


class Tape:
    """Without *has_models*, it leaves model calls out, and holds the tool calls inside them."""

    def __init__(self, runs: Sequence[store.Run], ignore: Iterable[str], has_models: bool) -> None:
        self._has_models = has_models
        self.choose_alike: ChooseAlike = lambda live, candidates: None
        self.calls: list[RecordedCall] = []
        # Every step, with the call that it belongs to, if any: as an attempt, or inside one.
        self.owners: dict[Place, RecordedCall | None] = {}
        self._ignored = Ignored(ignore)
        self._fingerprints = Fingerprints(self._ignored.remove_from)
        self._identities: dict[tuple[str | None, str], Identities] = {}
        self._equal: defaultdict[tuple[_Function, int], deque[RecordedCall]] = defaultdict(deque)
        self._of_function: defaultdict[_Function, deque[RecordedCall]] = defaultdict(deque)
        self._snapshots: dict[store.Run, dict[int | None, list[tuple[datetime, str]]]] = {}
        self._remasked: dict[tuple[RecordedCall, Masking], bytes] = {}
        self._warned_of_masks = False
        steps = [_steps_of(run) for run in runs]
        trees = [store.build_tree(each) for each in steps]
        self.reruns = Reruns(chain.from_iterable(steps))
        for number, loaded in enumerate(zip(runs, steps, trees, strict=True), 1):
            self._load(number, *loaded)
        for call in self.calls:
            kind, name, identity = function = call.header.kind, call.step.name, call.header.identity
            if (kind, name) not in self._identities:
                self._identities[kind, name] = Identities(name)
            self._identities[kind, name].recorded.add(identity)
            arguments, _ = store.stored_tree(call.first_attempt, "input")
            self._equal[function, self._fingerprint(arguments)].append(call)
            self._of_function[function].append(call)
            if call.header.unconverted:  # A stand-in for the tool may lack its annotations.
                sent = call.arguments | msgspec.json.decode(call.header.unconverted.value)
                self._equal[function, self._fingerprint(sent)].append(call)

    def _load(
        self, number: int, run: store.Run, steps: list[store.Step], roots: list[store.Step]
    ) -> None:
        ranks = {step.step_id: rank for rank, step in enumerate(steps, len(self.owners))}
        self.owners.update({(number, step_id): None for step_id in ranks})
        retried: dict[int | None, RecordedCall] = {}
        for step, header in self._outermost_calls(roots):
            call = retried.pop(step.metadata.get("retry_of"), None) if retried else None
            if call:
                call.retries.append(call.step)
                call.step, call.rank = step, ranks[step.step_id]
            else:
                call = RecordedCall(run, step, header, (number, step.step_id), ranks[step.step_id])
                self.calls.append(call)
            if step.status == "retry":
                retried[step.step_id] = call
            for inner, _ in store.walk([step]):
                self.owners[number, inner.step_id] = call

    def _outermost_calls(
        self, roots: list[store.Step]
    ) -> list[tuple[store.Step, store.CallHeader]]:
        found = []
        pending = [(root, False) for root in roots]
        for step, in_model_call in pending:
            header = store.stored_call(step, store.CallHeader)
            is_live_model = not self._has_models and (
                header.kind == "model" or (header.kind == "http" and in_model_call)
            )
            runs_again = is_live_model or (step.source == "ecp" and step.name in self.reruns)
            if header.kind and not runs_again:
                found.append((step, header))
            else:
                pending += [(child, in_model_call or is_live_model) for child in step.children]
        return sorted(found, key=lambda entry: entry[0].step_id)

    def compares(self, argument: str) -> bool:
        return bool(self._compared({argument: None}))

    def _key(self, arguments: Any) -> bytes:
        return canonical_json(self._compared(arguments))

    def _fingerprint(self, tree: Any) -> int:
        return self._fingerprints.of_cleaned(self._compared(tree))

    def _compared(self, arguments: Any) -> Any:
        return self._ignored.remove_from(arguments)

    def _function(self, call: Call) -> _Function:
        identities = self._identities.get((call.kind, call.name))
        return call.kind, call.name, identities.match(call.identity) if identities else None

    def take_long(self, call: Call) -> RecordedCall | None:
        """Like :meth:`take`, for a request that is a tree. It tries only what is quick."""
        function = self._function(call)
        found = self._find_equal(function, call.request)
        for recorded in () if found else self._unused(function)[:_MOST_LONG_COMPARED]:
            tree = self._compared(store.stored_tree(recorded.first_attempt, "input")[0])
            pair = without_common_parts(call.request, tree, self._fingerprints)
            live, earlier = map(canonical_json, pair)
            if found := self.choose_alike(live, iter([(recorded, earlier)])):
                break
        if found:
            found.used = True
        return found

    def take(self, call: Call, masking: Masking) -> RecordedCall | None:
        """Use the earliest call that equals *call*, whose name and request are masked data."""
        function = self._function(call)
        found = self._find(function, call.request, masking)
        if found is None and function[2] is None and isinstance(call.request, dict):
            # Recordings without identities left these out even where they were plain arguments.
            rest = {key: item for key, item in call.request.items() if key not in ("self", "cls")}
            found = self._find(function, rest, masking) if rest != call.request else None
        if found is None and call.unconverted:
            found = self._find(function, call.request | call.unconverted, masking)
        if found is None and function[2] is None and call.left_out:
            found = self._find_with_context(function, call)
        if found:
            found.used = True
        return found

    def _find_equal(self, function: _Function, arguments: Any) -> RecordedCall | None:
        equal = self._equal.get((function, self._fingerprint(arguments)), ())
        while equal:
            call = equal.popleft()
            if not call.used:
                return call
        return None

    def _find(self, function: _Function, arguments: Any, masking: Masking) -> RecordedCall | None:
        if found := self._find_equal(function, arguments):
            return found
        key = self._key(arguments)
        candidates = ((call, self._remasked_key(call, masking)) for call in self._unused(function))
        found = self.choose_alike(key, candidates)
        found = found or self._find_masked_otherwise(function, key, masking)
        return found or self._find_with_old_stand_ins(function, arguments)

    def _find_with_context(self, function: _Function, call: Call) -> RecordedCall | None:
        """Recordings without identities have a framework's context among the arguments."""
        key = self._key(call.request)
        for recorded in self._unused(function):
            arguments = recorded.arguments if isinstance(recorded.arguments, dict) else {}
            if self._key({k: v for k, v in arguments.items() if k not in call.left_out}) == key:
                return recorded
        return None

    def _find_masked_otherwise(
        self, function: _Function, key: bytes, masking: Masking
    ) -> RecordedCall | None:
        """The recording may have been masked by other rules, or with other secret variables."""
        keys = {call: self._remasked_key(call, masking) for call in self._unused(function)}
        for call, recorded in keys.items():
            if recorded == key:
                return call
        live, mask = msgspec.json.decode(key), MASK.encode()
        for call, recorded in keys.items():
            has_mask = mask in recorded or mask in key
            if has_mask and equal_but_for_masks(msgspec.json.decode(recorded), live):
                self._warn_of_masks(call)
                return call
        return None

    def _find_with_old_stand_ins(self, function: _Function, arguments: Any) -> RecordedCall | None:
        for call in self._unused(function):
            if equal_but_for_old_stand_ins(self._compared(call.arguments), arguments):
                logging.getLogger("tracebus").warning(
                    "In %s, only the class of an array, frame or image is recorded, so a replay "
                    "may miss a change in it. Record it again.",
                    call,
                )
                return call
        return None

    def not_compared(self) -> list[NotCompared]:
        """The arguments of the used calls that any other value would have matched as well."""
        seen, found = FirstSight(), []
        for call in (call for call in self.calls if call.used):
            new = self._compared(seen.of(store.stored_split(call.first_attempt, "input")))
            found += [NotCompared(call.step, *place) for place in find_unrecorded(new, "input")]
        return found

    def _remasked_key(self, call: RecordedCall, masking: Masking) -> bytes:
        if (call, masking) not in self._remasked:
            if len(self._remasked) >= 2 * _MOST_COMPARED:
                del self._remasked[next(iter(self._remasked))]
            arguments = msgspec.json.decode(freeze(call.arguments, masking))
            self._remasked[call, masking] = self._key(arguments)
        return self._remasked[call, masking]

    def _warn_of_masks(self, call: RecordedCall) -> None:
        if not self._warned_of_masks:
            self._warned_of_masks = True
            logging.getLogger("tracebus").warning(
                "A call matches %s, but for a value that is masked on one side only and so could "
                "not be compared. Later calls may match so too.",
                call,
            )

    def _unused(self, function: _Function) -> list[RecordedCall]:
        calls = self._of_function[function]
        while len(calls) > _MOST_COMPARED and calls[0].used:
            calls.popleft()
        return list(islice((call for call in calls if not call.used), _MOST_COMPARED))

    def explain_miss(self, call: Call) -> str:
        """The recorded call nearest to one that :meth:`take` did not find, and how they differ."""
        function, live = self._function(call), self._compared(call.request)
        if (function, self._fingerprint(live)) in self._equal:
            return "Each recorded call with these arguments has been used: this is one more."
        candidates = self._unused(function) or self._of_function[function]
        if not candidates:
            return self._explain_unknown_function(call)
        nearest = self._nearest(live, candidates)
        heading = f"The nearest recorded call is {nearest}. From recorded to live:"
        return self.describe_drift(heading, nearest, call)

    def take_nearest(self, call: Call) -> RecordedCall | None:
        """Use the unused call of that function that is most like *call*."""
        streams = _asks_for_stream(call.request)
        candidates = [
            recorded
            for recorded in self._unused(self._function(call))
            # A client cannot read a stream as a whole reply, nor the other way round.
            if call.kind != "model" or _asks_for_stream(recorded.arguments) == streams
        ]
        if not candidates:
            return None
        nearest = self._nearest(self._compared(call.request), candidates)
        nearest.used = nearest.drifted = True
        return nearest

    def _nearest(self, arguments: Any, candidates: Iterable[RecordedCall]) -> RecordedCall:
        distance = distance_from(canonical_json(arguments))
        return min(candidates, key=lambda recorded: distance(self._key(recorded.arguments)))

    def describe_drift(self, heading: str, recorded: RecordedCall, call: Call) -> str:
        before, after = self._compared(recorded.arguments), self._compared(call.request)
        lines = describe_difference(before, after)
        if len(lines) > _MOST_DIFFERENCES_SHOWN:
            lines[_MOST_DIFFERENCES_SHOWN:] = [f"and {len(lines) - _MOST_DIFFERENCES_SHOWN} more"]
        return "\n  ".join([heading, *lines])

    def _explain_unknown_function(self, call: Call) -> str:
        if namesakes := self._identities.get((call.kind, call.name)):
            others = ", ".join(sorted(map(store.printable, namesakes.recorded)))
            return f"This is {call.identity or 'another function'}, but the recording has {others}."
        names = sorted(name for kind, name in self._identities if kind == call.kind)
        close = difflib.get_close_matches(call.name, names, n=5, cutoff=0)
        listed = (
            f" The nearest names are {', '.join(map(store.printable, close))}." if close else ""
        )
        return f"No {call.kind} call of that name was recorded.{listed}"

    def snapshots_of(self, run: store.Run, step: store.Step) -> list[tuple[datetime, str]]:
        """When *step* itself updated the memory, and with which snapshot."""
        if run not in self._snapshots:
            by_step = defaultdict(list)
            for snapshot_id, stored in store.stored_snapshots(run):
                if time := store.parse_time(stored.get("timestamp")):
                    by_step[stored.get("step_id")].append((time, snapshot_id))
            self._snapshots[run] = dict(by_step)
        return self._snapshots[run].get(step.step_id, [])


def _steps_of(run: store.Run) -> list[store.Step]:
    if store.is_upstream(run):
        raise ReplayError(
            f"{run.path} was written by the upstream ACP SDK, which keeps neither the names of "
            "arguments nor the types of results. Record the agent with tracebus to replay it."
        )
    return list(run.steps())


def _asks_for_stream(arguments: Any) -> bool:
    return isinstance(arguments, dict) and bool(arguments.get("stream"))
