"""What a replay does besides answering calls: its clock, chance, generated values and guard.

All of that is for *whole* recordings, which were made under ``instrument()`` and so hold every
call. Any other replay only warns when it reaches the network.

An audit hook cannot be removed, so there is one for the process, which is idle between replays.
"""

import functools
import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

from tracebus import integrations, recorder
from tracebus.integrations import NETWORK_EVENTS, PROCESS_EVENTS, EscapeGuard, calling_line
from tracebus.replayer._chance import RecordedChance
from tracebus.replayer._clock import ReplayClock
from tracebus.replayer._errors import Remember, ReplayDivergence
from tracebus.replayer._files import FILE_EVENTS, FileState, paths_in, state_of
from tracebus.replayer._generated import GeneratedValues
from tracebus.replayer._options import ReplayOptions
from tracebus.replayer._readings import Period
from tracebus.replayer._tape import RecordedCall, Tape
from tracebus.store import Run, printable, stored_json

_TEMPORARY_EVENTS = ("tempfile.mkstemp", "tempfile.mkdtemp")
_EVENTS = frozenset((*NETWORK_EVENTS, *PROCESS_EVENTS, *FILE_EVENTS, *_TEMPORARY_EVENTS))

logger = logging.getLogger("tracebus")

_open: list["Surroundings"] = []


class Surroundings:
    """*is_here* says whether the code that is running belongs to this replay."""

    #: Of a whole program: when it started, which was before its first run.
    program_start: float | None = None

    def __init__(
        self,
        origins: Sequence[Run],
        tape: Tape,
        options: ReplayOptions,
        remember: Remember,
        is_here: Callable[[], bool],
    ) -> None:
        self.generated = GeneratedValues(time.time())
        self.files: dict[str, FileState] = {}
        self.on_file: Callable[[str, FileState], None] = lambda path, state: None
        self.on_id: Callable[[uuid.UUID], None] = lambda made: None
        self._origins, self._tape, self._options = origins, tape, options
        self._remember, self._is_here = remember, is_here
        self._clock = ReplayClock()
        self._chance: RecordedChance | None = None
        self._served: list[RecordedCall] = []
        self._warned = False

    @property
    def is_whole(self) -> bool:
        return bool(self.program_start) or any(
            run.meta.get("instrumented") for run in self._origins
        )

    @functools.cached_property
    def recorded_period(self) -> Period:
        starts = [run.start_time.timestamp() for run in self._origins if run.start_time]
        ends = [run.end_time.timestamp() for run in self._origins if run.end_time]
        start = self.program_start or min(starts, default=time.time())
        return Period(start, max([start, *ends, *(call.ended for call in self._tape.calls)]))

    @contextmanager
    def in_force(self) -> Iterator[None]:
        variable = recorder.INTERCEPTOR_VARIABLE if self.program_start else None
        self._guard = EscapeGuard(self._options.allow, variable)
        with ExitStack() as stack:
            if self.is_whole:
                stack.enter_context(integrations.instrumented_meanwhile())
                _watch_uuids()
                # A real service would refuse a request that is signed with an old time.
                if not (self._options.may_run_tools or self._options.live):
                    stack.enter_context(self._clock.travelling(self.recorded_period.start))
            if self.program_start:
                self._chance = RecordedChance(self._tape.calls)
            self.generated.started = time.time()
            _watch_audit_events()
            _open.append(self)
            stack.callback(_open.remove, self)
            yield

    def choose_alike(
        self, live: bytes, candidates: Iterator[tuple[RecordedCall, bytes]]
    ) -> RecordedCall | None:
        """The first call whose arguments differ from *live* only in what was generated."""
        if not self.is_whole:
            return None
        compare, known = self.generated.comparer(live.decode()), self.generated.successors
        for call, arguments in candidates:
            found = compare(arguments.decode(), Period(self.recorded_period.start, call.ended))
            if found is not None and not any(map(self._came_from_result, found.keys() - known)):
                known |= found | known
                return call
        return None

    def _came_from_result(self, value: str) -> bool:
        text = value.encode()
        return any(text in bytes(stored_json(call.step, "output")) for call in self._served)

    def after(self, call: RecordedCall) -> None:
        """*call* has been answered, and the program goes on."""
        self._served.append(call)
        self._clock.advance_to(call.ended)
        if self._chance:
            self._chance.restore(call)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _TEMPORARY_EVENTS:
            if isinstance(arguments[0], str):
                self.generated.temporary_paths.append(arguments[0])
        elif event in FILE_EVENTS:
            for path in paths_in(event, arguments) if self.is_whole else ():
                if path not in self.files and self._is_here():
                    self.files[path] = state = state_of(path)
                    self.on_file(path, state)
        elif self._is_here() and not self._may_reach_out(event):
            self._check(event, arguments)

    def _may_reach_out(self, event: str) -> bool:
        if self._options.may_run_tools or (event in PROCESS_EVENTS and not self.is_whole):
            return True
        if not self._options.live or event == "socket.bind":
            return False
        scope = recorder.innermost()
        return integrations.is_unrecorded() or bool(scope and scope.tallies)  # In a model call.

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        escape = self._guard.escape_in(event, arguments)
        if escape is None:
            return
        what, name = f"{printable(escape.what)}, from {calling_line()},", printable(escape.name)
        if self.is_whole:
            if event == "socket.connect":
                arguments[0].close()  # Callers do that only after an OSError.
            raise self._remember(
                ReplayDivergence(
                    f"{what} lies in no recorded call, so a replay cannot hold it back. Record "
                    "again with --tool MODULE:NAME for the function that makes it, or let it "
                    f"happen for real with --allow {name} (allow=[{name!r}])."
                )
            )
        if not self._warned:
            self._warned = True
            logger.warning(
                "%s is made for real in this replay. To hold such requests back, record with "
                "`tracebus record` or tracebus.instrument().",
                what,
            )


@functools.cache
def _watch_audit_events() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        for surroundings in _open.copy():
            surroundings.hear(event, arguments)

    integrations.listen_to_audit(_EVENTS, hear)


@functools.cache
def _watch_uuids() -> None:
    """Programs import these functions by name, so their code is exchanged."""

    def stand_in(*args: Any, _make: Any, **kwargs: Any) -> Any:
        return _make(*args, **kwargs)

    def make(original: Callable[..., uuid.UUID], *args: Any, **kwargs: Any) -> uuid.UUID:
        made = original(*args, **kwargs)
        for surroundings in _open.copy():
            surroundings.generated.note_id(made)
            surroundings.on_id(made)
        return made

    for name in ("uuid1", "uuid4", "uuid6", "uuid7"):
        function = getattr(uuid, name, None)
        if isinstance(function, FunctionType) and not function.__closure__:
            code, defaults = function.__code__, function.__defaults__
            original = FunctionType(code, function.__globals__, name, defaults)
            function.__dict__["__wrapped__"] = original  # pydantic reads a factory's signature.
            function.__kwdefaults__ = {"_make": functools.partial(make, original)}
            function.__code__, function.__defaults__ = stand_in.__code__, None
