"""What a step keeps so that its call can be replayed: the ``replay`` field of its line.

The short names in the stored form are those of docs/trace-format.md.
"""

from typing import Any, Literal

from msgspec import Raw, Struct, field

from tracebus.store._http_record import HttpRecord
from tracebus.values import Captured, Shape

CallKind = Literal["tool", "model", "http", "input"]


class StreamRecord(Struct, omit_defaults=True):
    """A stream that a call returned. A tool's items are in its step's output."""

    # A "manager" is what the `stream()` helper of a model client returns.
    kind: Literal["generator", "object", "manager"] = field(name="is")
    asynchronous: bool = field(default=False, name="async")
    class_name: str = field(default="", name="class")
    attributes: list[str] = []  # An object's own, which are not captured.
    parses: bool = False  # A manager adds parsed values to its events.
    entered: bool = False  # By a `with` statement.

    # Items mostly share their shapes, so each item has the index of an entry in this table.
    item_shapes: list[Captured] = field(default=[], name="notes")
    shape_indexes: list[int] = field(default=[], name="note_numbers")
    chunks: list[Any] | None = None  # A model's items, which its step's output only sums up.
    masked: bool = False  # Text that was spread over several items.
    items_cut: int = field(default=0, name="cut")
    sent: dict[int, Raw] = {}  # To a generator, by the number of items before.
    result: Captured | None = None  # What a generator returned.


class ChanceRecord(Struct, array_like=True, omit_defaults=True):
    """The blocks of the ``random`` module before and after a call, by name, and its position."""

    before: int
    after: int = 0
    position: int | None = None
    block: bytes = b""  # The numbers of the block *after*, if no earlier call of the run has them.
    numpy: "ChanceRecord | None" = None  # The same for `numpy.random`, if the call drew from it.


class CallHeader(Struct, omit_defaults=True):
    """Which call it was. A step that is no call has no *kind*."""

    kind: CallKind | None = field(default=None, name="call")
    # "module:qualified name" of the function, where it is known.
    identity: str | None = None
    # The key of the step's input that holds the function's `**` parameter.
    keywords: str | None = None
    # For the step of an entry function, which is no call: its "module:qualified name".
    entry: str | None = None
    chance: ChanceRecord | None = None  # Only under `tracebus record`.
    # The arguments that were converted to a tool's annotations, as the flow had sent them.
    unconverted: Captured | None = None

    def arguments(self, input: object) -> dict[str, Any]:
        """A step's *input* by name, with those that a ``**`` parameter took at the top as well."""
        if not isinstance(input, dict):
            return {}
        # Where the parameter's name was not recorded, the usual one is tried.
        taken = input.get(self.keywords or "kwargs")
        return taken | input if isinstance(taken, dict) else input


class CallRecord(CallHeader, omit_defaults=True):
    """How the call ended. The result is the step's output, unless a field here says otherwise."""

    awaited: bool = False
    shape: Shape | None = None  # That of the output.
    input_shape: Shape | None = None  # Only for an entry function, which may be called again.
    masked: bool = False
    result_key: str | None = field(default=None, name="key")  # If the result is in that member.
    result: Captured | None = None  # If the output does not hold it.
    stream: StreamRecord | None = None
    http: HttpRecord | None = None  # If the call was recorded on the wire.
    error: Captured | None = None
    effects: list[tuple[str, Captured]] = []  # What a tool did to its framework, by kind.
    # What a flow, and a model in its tool loop, were told of that error.
    failure_text: str | None = field(default=None, name="told")
