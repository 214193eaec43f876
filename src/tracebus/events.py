"""The events that every producer publishes and every sink receives.

Values are frozen and masked by the producer and travel encoded, in the ``_json`` fields. On
its way to our own sinks, a long value may be a ``SplitJson`` there. All others get it whole.
"""

import time
from collections.abc import Callable
from typing import Any, Self

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

NULL = Raw(b"null")
EMPTY = Raw(b"{}")
NOT_RECORDED = Raw(b'"[not recorded]"')
MASK = "[masked]"

PHASES = ("reason", "observe", "act", "memory", "retry", "terminate", "tool")
STATUSES = ("success", "failure", "retry", "cancelled")
# A step may be given any status, and these all mean the same.
FAILED_STATUSES = ("failure", "error", "failed")
# What a reader calls a step that has not ended, in a live run and in a dead one.
OPEN_STATUSES = ("running", "unfinished")

LabelValue = bool | int | float | str

# The rough size of an event's Python objects, without its encoded values.
_OVERHEAD_BYTES = 400

_decode = msgspec.json.Decoder().decode


class Usage(msgspec.Struct, frozen=True, gc=False, eq=False, omit_defaults=True):
    """Token counts, the same way for every provider. Two with the same counts are equal.

    ``input_tokens`` includes the two cache counts, and ``output_tokens`` the reasoning tokens.
    ``incomplete`` says that more may have been used, as when a stream ended early. ``charges``
    lists the shares that are not billed at the model's ordinary price.
    """

    # A default that comes from a factory is never left out of the JSON.
    input_tokens: int = field(default_factory=int)
    output_tokens: int = field(default_factory=int)
    cached_tokens: int = field(default_factory=int)
    cache_write_tokens: int = field(default_factory=int)
    reasoning_tokens: int = field(default_factory=int)
    incomplete: bool = False
    charges: "tuple[Charge, ...]" = ()

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    @property
    def counts(self) -> tuple[int, int, int, int, int]:
        """The five counts, in the order of the fields."""
        return msgspec.structs.astuple(self)[:5]

    def __eq__(self, other: object) -> bool:
        return self.counts == other.counts if isinstance(other, Usage) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.counts)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.incomplete or other.incomplete,
            _merged(self.charges + other.charges) if other.charges else self.charges,
        )


class Charge(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A share of a :class:`Usage`, with what decides its price besides the five counts.

    ``model`` is set if it is not the step's, ``provider`` if that is not the model's maker, and
    ``tier`` if it is not the standard one. The further token counts are parts of ``usage``.
    ``usd`` is the amount billed, where the reply states it.
    """

    model: str = ""
    provider: str = ""
    tier: str = ""
    usage: Usage = Usage()
    cache_write_1h_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    input_image_tokens: int = 0
    output_image_tokens: int = 0
    web_searches: int = 0
    file_searches: int = 0
    # Uses of hosted tools whose fee the reply does not let us work out, such as a container.
    other_tool_uses: int = 0
    characters: int = 0
    audio_seconds: float = 0
    usd: float = 0


def _merged(charges: tuple[Charge, ...]) -> tuple[Charge, ...]:
    """Add up those on the same terms, so that a run's total stays small."""
    by_terms: dict[object, Charge] = {}
    for charge in charges:
        model, provider, tier, *amounts = msgspec.structs.astuple(charge)
        terms = (model, provider, tier, bool(charge.usd))
        if terms in by_terms:
            earlier = msgspec.structs.astuple(by_terms[terms])[3:]
            amounts = [a + b for a, b in zip(earlier, amounts, strict=True)]
        by_terms[terms] = Charge(model, provider, tier, *amounts)
    return tuple(by_terms.values())


class ErrorInfo(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """An exception as text. ``type`` is the name of its class, which ``module`` defines."""

    type: str
    message: str
    module: str = ""
    traceback: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.type, self.message)))


class Event(msgspec.Struct, frozen=True, gc=False, tag=True, tag_field="type"):
    """Something that happened in a run. ``seq`` counts the run's events from 1.

    ``time`` is in seconds since the epoch, and ``source`` is ``acp``, ``flow`` or ``ecp``.
    """

    run_id: str
    seq: int
    time: float
    source: str

    def _queued_bytes(self) -> int:
        return _OVERHEAD_BYTES

    def _is_split(self) -> bool:
        return False

    def _joined(self) -> Self:
        """The same event, with its value whole."""
        return self


class RunStarted(Event, frozen=True):
    """A run's first event, with its settings and the process that records it."""

    agent_version: str = ""
    llm: str = ""
    seed: int | None = None
    tools: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    metadata_json: Raw = field(default=EMPTY, name="metadata")
    host: str = ""
    pid: int = 0
    instrumented: bool = False  # Whether `instrument()` is in force.

    @property
    def metadata(self) -> Any:
        """The run's metadata, as a new dict."""
        return _decode(self.metadata_json)

    def _queued_bytes(self) -> int:
        return _OVERHEAD_BYTES + len(self.metadata_json)


class _StepEvent(Event, frozen=True):
    step_id: int
    parent_id: int | None
    phase: str
    name: str
    snapshot_id: str | None = None
    input_json: Raw = field(default=NULL, name="input")

    @property
    def input(self) -> Any:
        """What the step was given, decoded anew on each read."""
        return _decode(self.input_json)

    def _is_split(self) -> bool:
        return type(self.input_json) is not Raw

    def _joined(self) -> Self:
        return replace(self, input_json=Raw(bytes(self.input_json))) if self._is_split() else self


class StepStarted(_StepEvent, frozen=True):
    """A step began, inside ``parent_id`` and with the memory of ``snapshot_id``."""

    def _queued_bytes(self) -> int:
        return _OVERHEAD_BYTES + len(self.input_json)


class StepFinished(_StepEvent, frozen=True):
    """The whole record of a step, so most sinks need no other event.

    An attempt that failed and will be retried ends with phase and status ``retry``, whatever phase
    it started with.
    """

    status: str = "success"
    start_time: float = 0.0
    duration_ms: float = 0.0
    output_json: Raw = field(default=NULL, name="output")
    metadata_json: Raw = field(default=EMPTY, name="metadata")
    error: ErrorInfo | None = None
    model: str | None = None
    usage: Usage | None = None
    # What replay needs beyond the values, such as their Python types. Empty if nothing.
    replay_json: Raw = field(default=EMPTY, name="replay")

    @property
    def output(self) -> Any:
        """What the step returned, decoded anew on each read."""
        return _decode(self.output_json)

    @property
    def metadata(self) -> Any:
        """The step's metadata, as a new dict."""
        return _decode(self.metadata_json)

    def _queued_bytes(self) -> int:
        values = len(self.input_json) + len(self.output_json) + len(self.metadata_json)
        error = len(self.error.message) + len(self.error.traceback) if self.error else 0
        return _OVERHEAD_BYTES + values + len(self.replay_json) + error


class MemoryUpdated(Event, frozen=True):
    """The agent's memory was replaced. ``step_id`` is the step that was open, if any."""

    snapshot_id: str
    step_id: int | None = None
    memory_json: Raw = field(default=NULL, name="memory")

    @property
    def memory(self) -> Any:
        """The whole memory, decoded anew on each read."""
        return _decode(self.memory_json)

    def _is_split(self) -> bool:
        return type(self.memory_json) is not Raw

    def _joined(self) -> Self:
        return replace(self, memory_json=Raw(bytes(self.memory_json))) if self._is_split() else self

    def _queued_bytes(self) -> int:
        return _OVERHEAD_BYTES + len(self.memory_json)


class Notice(Event, frozen=True):
    """Something that happened at one moment inside a step, such as a router's choice."""

    step_id: int
    name: str
    data_json: Raw = field(default=NULL, name="data")

    @property
    def data(self) -> Any:
        """The details, decoded anew on each read."""
        return _decode(self.data_json)

    def _queued_bytes(self) -> int:
        return _OVERHEAD_BYTES + len(self.data_json)


class RunLabelled(Event, frozen=True):
    """The run was given a label. The value None takes it away."""

    name: str
    value: LabelValue | None
    note: str = ""

    def _queued_bytes(self) -> int:
        return _OVERHEAD_BYTES + len(str(self.value)) + len(self.note)


class RunFinished(Event, frozen=True):
    """The run ended as ``success``, ``failure`` or ``stopped``.

    Work that outlives its run can still publish steps after this.
    """

    status: str = "success"
    reason: str | None = None
    error: ErrorInfo | None = None
    instrumented: bool = False  # Whether `instrument()` was in force at any time in the run.


class _EventClock:
    """Gives the times of events, which stay real while a replay turns the program's clock back."""

    def __init__(self) -> None:
        self.now: Callable[[], float] = time.time


event_clock = _EventClock()

EVENT_TYPES: frozenset[type[Event]] = frozenset(
    (RunStarted, StepStarted, StepFinished, MemoryUpdated, Notice, RunLabelled, RunFinished)
)
