"""Keeping what a replay needs of a flow's calls, and answering them from a recording."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from tracebus.recorder import OpenStep, ReplayError, active_replay

from ._failure import Failure, describe
from ._providers.exchange import ModelReply
from ._tools import tool_output

if TYPE_CHECKING:
    from tracebus.replayer import Playback

T = TypeVar("T")


async def replayable(step: OpenStep, input: object, call: Callable[[], Awaitable[T]]) -> T:
    """Make *call*, which *step* records, unless a replay has its result."""
    kind = "model" if step.phase == "reason" else "tool"
    notes: dict[str, Any] = {"call": kind}
    step.replay = notes
    replay = active_replay()
    playback = replay.claim(kind, step.name, input) if replay else None
    try:
        result: Any = await (_recorded(playback, step, kind) if playback else call())
    except Failure as failure:
        # The step holds the cause. This is what the flow, and a model in a tool loop, were told.
        notes["told"] = step.recording.text(str(failure))
        raise
    if kind == "model":
        notes["result"] = step.recording.capture(msgspec.to_builtins(result))
    return result  # type: ignore[no-any-return]


async def _recorded(playback: "Playback", step: OpenStep, kind: str) -> Any:
    try:
        result = await playback.play_into(step)
    except ReplayError:
        raise
    except Exception as error:
        told = None if playback.overridden else playback.notes.get("told")
        cause = None if isinstance(error, Failure) else error
        raise Failure(told or describe(error)) from cause
    if kind == "tool":
        return tool_output(result)
    if isinstance(result, str):
        return ModelReply(result, tool_calls=[], truncated=False, usage={})
    if playback.overridden:
        raise ReplayError(f"The override for a flow's model call must be text, not {result!r}.")
    return msgspec.convert(result, ModelReply)
