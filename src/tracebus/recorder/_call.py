"""A call: anything whose result an interceptor can supply."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from tracebus.recorder._step import OpenStep
from tracebus.store import CallKind


class StepOptions(Struct, frozen=True, kw_only=True):
    """How a call is attempted and recorded."""

    phase: str | None = None  # By default "reason" for a model call, and "tool" for any other.
    attempts: int = 1
    pause: float = 0.0  # The wait after attempt n is n times this.
    only_failures: bool = False
    capture_input: bool = True
    capture_output: bool = True
    # The key of the request that holds a function's `**` parameter.
    keywords: str | None = None
    # Takes the call, and makes a step of a special kind for it.
    make_step: Callable[[Any], OpenStep] | None = None


class Call(Struct):
    """What a producer hands to ``perform``.

    With no *kind*, the work is recorded in the same way, but is never intercepted.
    """

    kind: CallKind | None
    name: str
    request: Any  # The live arguments, by name.
    # Tells apart functions of one name: "module:qualified name".
    identity: str | None = None
    options: StepOptions = StepOptions()
    source: str = "acp"
    metadata: dict[str, Any] | None = None
    # For a producer whose steps follow events of its own: the step that it has started for this
    # call, and that it will finish.
    step: OpenStep | None = None
    # The arguments that are not in the request, since they are a framework's context.
    left_out: tuple[str, ...] = ()
    # The arguments that were converted to a tool's annotations, as the flow had sent them.
    unconverted: dict[str, Any] = {}
    # An interceptor that has no answer for it refuses nothing: the producer has another way.
    optional: bool = False
    # An interceptor hands this the `effects` of the recorded call, before it gives the outcome.
    on_effects: Callable[[Any], None] | None = None
