"""A replay: which calls it answers, which it lets run, and the runs that it records.

- A tool runs for real only if the replay has gone live, which only ``on_miss="live"`` and
  ``live_from`` allow. A replay that has been closed still refuses the calls of its own context.
- The first problem is remembered and raised again at the end, in case the agent has caught it.
- Every step of the replay lies in a run that was opened under it: the agent's, or else its own.
"""

import contextlib
import dataclasses
import logging
from contextvars import Token, copy_context
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from tracebus import recorder
from tracebus.concurrency import Waits, block, inside_sink, os_rlock
from tracebus.events import NOT_RECORDED
from tracebus.replayer._environment import guarded_children, placeholder_keys
from tracebus.replayer._errors import ReplayDivergence, ReplayError
from tracebus.replayer._files import changed_files
from tracebus.replayer._forks import Fork
from tracebus.replayer._options import ReplayOptions
from tracebus.replayer._outcomes import Outcomes
from tracebus.replayer._playback import EndingOrder, Playback, Player
from tracebus.replayer._renewing import Renewal
from tracebus.replayer._surroundings import Surroundings
from tracebus.replayer._tape import RecordedCall, Tape
from tracebus.store import Run, Step, abridged, printable, trace_directory
from tracebus.values import Captured, Masking, Shape, SplitJson, capture, tree_of

E = TypeVar("E", bound=ReplayError)

logger = logging.getLogger("tracebus")

_open_replays: list["Replayer"] = []


class Replayer(recorder.Interceptor):
    """The options are those of :func:`replay`. *origins* are in the order in which they started."""

    def __init__(
        self,
        origins: list[Run],
        *,
        trace_dir: recorder.PathLike | None = None,
        masking: Masking | bool | None = None,
        **given: Any,
    ) -> None:
        self.options = options = ReplayOptions(**given)
        self.tape = tape = Tape(origins, options.ignore, has_models=not options.live)
        self._fork = Fork(tape, options)
        self.lets_calls_run = options.may_run_tools or bool(options.live)
        self.surroundings = around = Surroundings(
            origins, tape, options, self.remember, self._covers_this_code
        )
        tape.choose_alike = around.choose_alike
        renewal = Renewal(around.generated.successors)
        outcomes = Outcomes(self.remember, renewal, may_go_live=options.may_run_tools)
        self._player = Player(tape, self._fork.overrides, outcomes, EndingOrder(), around.after)

        self._origin = {"replay_of": origins[0].id} if origins else {}
        self._trace_dir = trace_directory(trace_dir) if trace_dir else None
        self._inherits_masking = masking is None
        meta = origins[0].meta if origins else {}
        self._own_settings = recorder.Settings(
            source="acp",
            directory=trace_directory(trace_dir),
            masking=True if masking is None else masking,
            **{key: meta[key] for key in ("agent_version", "llm", "seed", "tools") if key in meta},
        )
        self._own: recorder.Scope | None = None
        self._recordings: list[recorder.Recording] = []

        self.problem: ReplayError | None = None
        self.drifts: list[str] = []
        self._lock = os_rlock()
        self._state = "new"
        self._enclosing: recorder.Recording | None = None
        self._token: Token[recorder.Interceptor | None] | None = None
        self._cleanup = contextlib.ExitStack()
        self._warned_of_stand_ins: set[str] = set()
        for run in origins:
            if run.unreadable_lines or run.meta.get("truncated") or not run.end_time:
                logger.warning("%s is incomplete, so some of its calls may be missing.", run.id)

    def open(self, *, in_this_context: bool) -> None:
        """Without *in_this_context*, the replay covers the whole process."""
        if self._state != "new":
            raise RuntimeError("A replay runs once. Call tracebus.replay() again for another.")
        self._state = "open"
        if not self.lets_calls_run:
            self._cleanup.enter_context(placeholder_keys())
        if not self.options.may_run_tools:
            self._cleanup.enter_context(guarded_children(self.remember))
        self._cleanup.enter_context(self.surroundings.in_force())
        scope = recorder.innermost()
        self._enclosing = enclosing = scope.recording if scope else None
        if enclosing and self._inherits_masking and enclosing.settings.masking:
            self._own_settings.masking = enclosing.masking
        if in_this_context:
            self._token = recorder.current_interceptor.set(self)
        _open_replays.append(self)
        if _find_open_replay not in recorder.finders:
            recorder.finders.append(_find_open_replay)

    def covers(self, session: recorder.Recording | None) -> bool:
        """Whether code in *session*, which was opened outside any replay, belongs to this one."""
        return self._token is None or session is None or session is self._enclosing

    def _covers_this_code(self) -> bool:
        own = recorder.current_interceptor.get()
        return not inside_sink.get() and ([own] if own else _replays_over_this_code()) == [self]

    @property
    def files_written(self) -> list[str]:
        folders = (recording.path for recording in self._recordings if recording.path)
        return changed_files(self.surroundings.files.copy(), folders)

    def warn_if_empty(self) -> None:
        if not (self.tape.calls or self.lets_calls_run or self.surroundings.is_whole):
            logger.warning(
                "%s has no call to replay, so all of the agent runs for real. Record it with "
                "`tracebus record` or tracebus.instrument().",
                self._origin["replay_of"],
            )

    def close(self, error: BaseException | None) -> Waits:
        self.first_recording()  # A replay without steps is a run too.
        self._state = "closed"
        if error is None:
            self.refuse_unused()
        _open_replays.remove(self)
        self._cleanup.close()
        if self._token:
            with contextlib.suppress(ValueError):  # The block is left in another context.
                recorder.current_interceptor.reset(self._token)
        return self.end_runs(error)

    def end_runs(self, error: BaseException | None = None) -> Waits:
        """End the replay's own run, and one that the agent's ``init`` has left open."""
        failure = self.problem or (None if isinstance(error, GeneratorExit) else error)
        status = "failure" if failure else "success"
        for recording in self._recordings:
            recorder.stop_if_default(recording, status)
        return self._own.recording.finish(status, error=failure) if self._own else iter(())

    def refuse_unused(self) -> None:
        """In a strict replay, a recorded call that has not been made by now is a divergence."""
        if self.options.strict and (unused := self.unused):
            self.remember(ReplayDivergence(describe_unused(unused)))

    def conclude(self, error: BaseException | None) -> None:
        """Raise the first problem, unless that or an interruption is leaving the block."""
        problem = self.problem
        if problem and problem is not error and isinstance(error, Exception | None):
            raise problem

    def remember(self, error: E) -> E:
        self.problem = self.problem or error
        return error

    @property
    def unused(self) -> list[Step]:
        """The recorded calls that the agent has not made, leaving out those from the fork on."""
        calls = (call for call in self.tape.calls if not call.used and self._fork.comes_after(call))
        return [call.step for call in calls if call.step.status != "cancelled"]

    def first_recording(self) -> recorder.Recording:
        """The first run that the agent opens, or else the replay's own."""
        if self._state == "new":
            raise RuntimeError("The replay starts with its block: `with tracebus.replay(run):`.")
        with self._lock:
            return (self._recordings or [self.scope_instead_of(None).recording])[0]

    def settings_for_run(self, settings: recorder.Settings) -> recorder.Settings:
        """Every run that opens during a replay names the origin, and has a folder."""
        return dataclasses.replace(
            settings,
            directory=self._trace_dir or settings.directory or self._own_settings.directory,
            metadata={**(settings.metadata or {}), **self._origin},
        )

    def run_started(self, recording: recorder.Recording) -> None:
        recording.lasts_until_exit = True
        self._recordings.append(recording)

    def scope_instead_of(self, scope: recorder.Scope | None) -> recorder.Scope:
        """The replay's own run, which opens with its first step."""
        with self._lock:
            if self._own is None:
                context = copy_context()
                context.run(recorder.current_interceptor.set, self)
                self._own = context.run(recorder.open_run, self._own_settings)
                block(self._own.recording.lines_written())
        return (
            recorder.Scope(self._own.recording, scope.watchers)
            if scope and scope.watchers
            else self._own
        )

    def intercept(self, call: recorder.Call) -> Playback | None:
        scope = recorder.find_scope()
        assert scope
        masking, name = scope.recording.masking, scope.recording.text(call.name)
        if call.source == "ecp" and name in self.tape.reruns:
            self.tape.reruns.warn_once(name)
            return None
        if self._is_live_model(call, scope) and self._state != "closed":
            return None
        request = _frozen_request(call, scope.recording)
        as_stored = replace(call, name=name, request=tree_of(request.value))
        with self._lock:
            if self._state == "closed":
                self.allow(f"The {call.kind} call {printable(name)}")
                return None
            recorded = None
            if isinstance(request.value, SplitJson):
                recorded = self.tape.take_long(as_stored)
                if not recorded:
                    as_stored.request = msgspec.json.decode(bytes(request.value))
            if call.unconverted:
                unconverted = capture(call.unconverted, masking).value
                as_stored.unconverted = msgspec.json.decode(bytes(unconverted))
            recorded = recorded or self._take(as_stored, masking)
            if recorded and self._fork.serves(recorded):
                if request.shape and name not in self._warned_of_stand_ins:
                    self._warn_of_stand_ins(name, request.shape)
                return Playback(self._player, recorded, call, scope, request.value)
            if self._fork.is_live or call.optional:
                return None
            as_stored.request = msgspec.json.decode(bytes(request.value))
            explanation = self.tape.explain_miss(as_stored)
        raise self.remember(
            ReplayDivergence(
                f"The {call.kind} call {printable(name)} has no recording. {explanation}\n"
                "If the change is meant, record again. Otherwise leave a volatile argument out "
                'with ignore= (--ignore), keep the recorded answers with on_miss="nearest" '
                '(--on-miss nearest), or let such calls run with "live" in its place.'
            )
        )

    def _is_live_model(self, call: recorder.Call, scope: recorder.Scope) -> bool:
        """A request that a live model call makes on its way is part of that call."""
        is_part_of_one = call.kind == "http" and bool(scope.tallies)
        return bool(self.options.live) and (call.kind == "model" or is_part_of_one)

    def _take(self, call: recorder.Call, masking: Masking) -> RecordedCall | None:
        recorded = self.tape.take(call, masking)
        takes_nearest = self.options.on_miss == "nearest" and not self._fork.is_live
        if recorded is None and takes_nearest and not call.optional:
            recorded = self.tape.take_nearest(call)
            if recorded:
                heading = f"The {call.kind} call has changed, but gets the answer of {recorded}:"
                self.report_drift(self.tape.describe_drift(heading, recorded, call))
        return recorded

    def report_drift(self, drift: str) -> None:
        self.drifts.append(drift)
        logger.warning("%s", drift)

    def allow(self, what: str) -> None:
        if self._fork.is_live:
            return
        if self._state == "closed":
            raise ReplayError(f"{what} came after its replay had ended. Await it inside the block.")
        raise self.remember(
            ReplayDivergence(f'{what} cannot be replayed. To let it run, pass on_miss="live".')
        )

    def _warn_of_stand_ins(self, name: str, shape: Shape) -> None:
        for argument, inner in shape.members.items():
            if inner.has_lost_part() and self.tape.compares(argument):
                self._warned_of_stand_ins.add(name)
                logger.warning(
                    "The argument %r of %s is not recorded whole, so a replay may miss a change in "
                    "it. Make it a dataclass, or accept that with ignore=[%r].",
                    *(argument, printable(name), argument),
                )


def _frozen_request(call: recorder.Call, recording: recorder.Recording) -> Captured:
    if not call.options.capture_input:
        return Captured(NOT_RECORDED)
    if call.name in recording.long_values:
        return Captured(recording.freeze_long(call.request))
    request = capture(call.request, recording.masking)
    recording.note_size(call.name, request.value)
    return request


def _replays_over_this_code() -> list[Replayer]:
    # Code in a session that was opened outside any replay is another request's.
    scope = recorder.innermost()
    recording = scope.recording if scope else None
    session = (
        recording if recording and recording.is_session and not recording.interceptor else None
    )
    return [replay for replay in _open_replays.copy() if replay.covers(session)]


def _find_open_replay() -> Replayer | None:
    """For code with no replay in its context, such as a bare thread."""
    if not _open_replays:
        return None
    candidates = _replays_over_this_code()
    if len(candidates) > 1:
        error = ReplayError(
            f"{len(candidates)} replays are open, and this thread belongs to none of them. Hand it "
            "its replay with tracebus.bind(function)."
        )
        for candidate in candidates:
            candidate.remember(error)
        raise error
    return candidates[0] if candidates else None


def describe_unused(unused: list[Step]) -> str:
    listed = abridged([f"#{step.step_id} {printable(step.name)}" for step in unused])
    return f"The agent did not make {len(unused)} of the recorded calls: {listed}."
