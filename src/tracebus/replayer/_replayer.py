"""A replay: which calls it answers, which it lets run, and the run that it records."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterable, Mapping
from contextvars import Token
from typing import Any, Literal, TypeVar

import msgspec

from tracebus.concurrency import Waits, block
from tracebus.events import NOT_RECORDED
from tracebus.recorder import (
    REPLAY_VARIABLE,
    PathLike,
    Recording,
    ReplayDivergence,
    ReplayError,
    Scope,
    Settings,
    current_replay,
    find_scope,
    innermost,
    logger,
    open_replays,
    replaying,
    stop_if_default,
)
from tracebus.replayer._environment import guarded_children, placeholder_keys
from tracebus.replayer._playback import EndingOrder, Playback
from tracebus.replayer._tape import RecordedCall, Tape
from tracebus.store import Run, Step, abridged, printable, trace_directory
from tracebus.values import Masking, Rebuilder, freeze

E = TypeVar("E", bound=ReplayError)


class Replayer:
    """While open, it is active in any context that has no replay of its own."""

    def __init__(
        self,
        origins: list[Run],
        *,
        ignore: Iterable[str] = (),
        overrides: Mapping[int, object] | None = None,
        live_from: int | None = None,
        on_miss: Literal["raise", "live"] = "raise",
        trace_dir: PathLike | None = None,
        masking: Masking | bool | None = None,
    ) -> None:
        if on_miss not in ("raise", "live"):
            raise ValueError(f"on_miss must be 'raise' or 'live', not {on_miss!r}.")
        self._origins = origins
        self._inherits_masking = masking is None
        self._warned_of_stand_ins: set[str] = set()
        # The run that the replay's block is in, if it has a block.
        self.enclosing: Recording | None = None
        self.whole_process = True
        self._trace_dir = trace_directory(trace_dir) if trace_dir else None
        meta = origins[0].meta if origins else {}
        self._settings = Settings(
            source="acp",
            directory=trace_directory(trace_dir),
            masking=True if masking is None else masking,
            **{key: meta[key] for key in ("agent_version", "llm", "seed", "tools") if key in meta},
        )
        self.tape = Tape(origins, [ignore] if isinstance(ignore, str) else ignore)
        self.overrides = {self._call_at(id): value for id, value in (overrides or {}).items()}
        self._live_from = None if live_from is None else self._starting_at(live_from)
        self.may_go_live = on_miss == "live" or live_from is not None
        self._before_fork = sum(map(self._is_replayed, self.tape.calls))
        self._live = on_miss == "live"
        self.types_overrides = False
        self.rebuilder = Rebuilder(lambda problem: self.remember(ReplayError(problem)))
        self.ending_order = EndingOrder()
        self._lock = threading.RLock()
        self.problem: ReplayError | None = None
        self._warned_of_masking = False
        self._recordings: list[Recording] = []
        self._own: Recording | None = None
        self._state = "new"
        self._token: Token[Replayer | None] | None = None
        self._cleanup = contextlib.ExitStack()
        for call in self.overrides:
            if not self._is_replayed(call):
                raise ValueError(f"{call} is overridden, but live_from makes it run for real.")
        for run in origins:
            if run.unreadable_lines or run.meta.get("truncated") or not run.end_time:
                logger.warning("%s is incomplete, so some of its calls may be missing.", run.id)

    @property
    def unused(self) -> list[Step]:
        """The recorded calls that the agent has not made, leaving out those from the fork on."""
        calls = (call for call in self.tape.calls if not call.used and self._is_replayed(call))
        return [call.step for call in calls if call.step.status != "cancelled"]

    def first_recording(self) -> Recording:
        """The first run that the agent opens, or else the replay's own."""
        if self._state == "new":
            raise RuntimeError("The replay starts with its block: use `with acp.replay(run):`.")
        with self._lock:
            return self._recordings[0] if self._recordings else self.own_scope(None).recording

    def _call_at(self, step_id: int) -> RecordedCall:
        self._require_step(step_id)
        call = self.tape.owners.get(step_id)
        if call is None:
            raise ValueError(
                f"Step {step_id} is no call of a tool or a model, so it has no result to replace. "
                "`tracebus show` lists the steps."
            )
        if all(step.step_id != step_id for step in (call.step, *call.retries)):
            raise ValueError(
                f"Step {step_id} is inside {call}, which is replayed as a whole. Choose step "
                f"{call.step.step_id}."
            )
        return call

    def _starting_at(self, step_id: int) -> int:
        self._require_step(step_id)
        return self._call_at(step_id).first.step_id if step_id in self.tape.owners else step_id

    def _require_step(self, step_id: object) -> None:
        if step_id not in self.tape.step_ids:
            raise ValueError(
                f"The recording has no step {step_id!r}. Step ids are the integers that `tracebus "
                "show` prints."
            )

    def _is_replayed(self, call: RecordedCall) -> bool:
        return self._live_from is None or call.first.step_id < self._live_from

    def open(self, *, in_this_context: bool) -> None:
        if self._state != "new":
            raise RuntimeError("A replay runs once. Call acp.replay() again for another.")
        self._state = "open"
        if not self.may_go_live:
            self._cleanup.enter_context(placeholder_keys())
            if REPLAY_VARIABLE not in os.environ:  # With that, child processes replay too.
                self._cleanup.enter_context(guarded_children(self.remember))
        scope = innermost()
        self.enclosing, self.whole_process = scope.recording if scope else None, not in_this_context
        if self.enclosing and self._inherits_masking and self.enclosing.settings.masking:
            self._settings.masking = self.enclosing.masking
        open_replays.append(self)
        if in_this_context:
            self._token = current_replay.set(self)

    def close(self, error: BaseException | None) -> Waits:
        self.first_recording()  # A replay without steps is a run too.
        self._state = "closed"
        open_replays.remove(self)
        self._cleanup.close()
        if self._token:
            with contextlib.suppress(ValueError):  # Left in another context.
                current_replay.reset(self._token)
        return self.end_runs(error)

    def end_runs(self, error: BaseException | None = None) -> Waits:
        """End the replay's own run, and one that the agent's ``init`` has left open."""
        failure = self.problem or (None if isinstance(error, GeneratorExit) else error)
        for recording in self._recordings:
            stop_if_default(recording, "failure" if failure else "success")
        status = "failure" if failure else "success"
        return self._own.finish(status, error=failure) if self._own else iter(())

    def conclude(self, error: BaseException | None) -> None:
        """Raise the first problem, unless that or an interruption is leaving the block."""
        problem = self.problem
        if problem and problem is not error and isinstance(error, Exception | None):
            raise problem

    def settings_for_run(self, settings: Settings) -> Settings:
        """Every run that opens during a replay names the origin, and has a folder."""
        origin = {"replay_of": self._origins[0].id} if self._origins else {}
        return dataclasses.replace(
            settings,
            directory=self._trace_dir or settings.directory or self._settings.directory,
            metadata={**(settings.metadata or {}), **origin},
        )

    def run_started(self, recording: Recording) -> None:
        self._recordings.append(recording)

    def own_scope(self, outer: Scope | None) -> Scope:
        """For steps outside any run of the agent's own. The run opens with the first of them."""
        with self._lock:
            if self._own is None:
                with replaying(self):
                    self._own = Recording(self._settings)
                block(self._own.lines_written())
        return Scope(self._own, outer.watchers) if outer and outer.watchers else self._own.root

    def claim(
        self, kind: str, name: str, arguments: object, *, captured: bool = True
    ) -> Playback | None:
        """What stands in for a call; None if it may run for real. Raises if neither."""
        scope = find_scope()
        assert scope
        recording = scope.recording
        name = recording.text(name)
        notes: dict[str, Any] = {}
        frozen = freeze(arguments, recording.masking, notes) if captured else NOT_RECORDED
        with self._lock:
            if self._state == "closed":
                self.require_live(f"The {kind} call {printable(name)}")
                return None
            call = self.tape.take(kind, name, msgspec.json.decode(frozen), recording.masking)
            if call and self._is_replayed(call):
                self._before_fork -= 1
                if "shape" in notes and name not in self._warned_of_stand_ins:
                    self._warn_of_stand_ins(name, notes["shape"])
                self._live = self._live or (self.may_go_live and call in self.overrides)
                return Playback(self, call, scope, arguments, frozen)
            self._live = self._live or call is not None
            if self._is_live:
                return None
            explanation = self.tape.explain_miss(kind, name, msgspec.json.decode(frozen))
        raise self.remember(
            ReplayDivergence(
                f"The {kind} call {printable(name)} has no recording. {explanation}\n"
                "If the change is meant, record again. Otherwise leave a volatile argument out "
                'with ignore=, or let such calls run with on_miss="live".'
            )
        )

    def _warn_of_stand_ins(self, name: str, shape: dict[str, Any]) -> None:
        for argument, inner in shape.get("at", {}).items():
            if b'"is":"lost"' in msgspec.json.encode(inner) and self.tape.compares(argument):
                self._warned_of_stand_ins.add(name)
                logger.warning(
                    "The argument %r of %s is not recorded whole, so a replay may miss a change in "
                    "it. Make it a dataclass, or accept that with ignore=[%r].",
                    *(argument, printable(name), argument),
                )

    @property
    def _is_live(self) -> bool:
        return self._live or (self.may_go_live and not self._before_fork)

    def require_live(self, what: str) -> None:
        """For work that cannot be replayed."""
        if self._is_live:
            return
        if self._state == "closed":
            raise ReplayError(f"{what} came after its replay had ended. Await it inside the block.")
        raise self.remember(
            ReplayDivergence(f'{what} cannot be replayed. To let it run, pass on_miss="live".')
        )

    def accept_masked(self, call: RecordedCall) -> None:
        problem = f"The result of {call} holds masked text"
        if self.may_go_live:
            raise self.remember(
                ReplayError(
                    f"{problem}, which could reach a live call in place of the real value. Give "
                    f"it with overrides={{{call.step.step_id}: ...}}, or record with less masking."
                )
            )
        if not self._warned_of_masking:
            self._warned_of_masking = True
            logger.warning("%s, and is replayed so. Later results may be too.", problem)

    def remember(self, error: E) -> E:
        """The first problem is raised again when the block ends, in case the agent catches it."""
        self.problem = self.problem or error
        return error


def describe_unused(unused: list[Step]) -> str:
    listed = abridged([f"#{step.step_id} {printable(step.name)}" for step in unused])
    return f"The agent did not make {len(unused)} of the recorded calls: {listed}."
