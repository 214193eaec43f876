"""Whether the running code is being replayed. ``replay/`` loads only once some code is."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tracebus.bus import inside_sink

if TYPE_CHECKING:
    from tracebus.recorder._calls import Recipe
    from tracebus.recorder.replay import Playback, Replayer

# By this, `tracebus replay` tells the program that it starts what to replay.
REPLAY_VARIABLE = "TRACEBUS_REPLAY"


class ReplayError(Exception):
    """A replay cannot go on faithfully. No retry swallows it."""


class ReplayDivergence(ReplayError):
    """The agent did something that the recording does not hold."""


current_replay: ContextVar["Replayer | None"] = ContextVar("tracebus.replay", default=None)
open_replays: list["Replayer"] = []


def active_replay() -> "Replayer | None":
    """The replay of this context, or else the one that is open anywhere in the process."""
    replay = current_replay.get()
    if (replay is None and not open_replays) or inside_sink.get():
        return None
    if replay is not None:
        return replay
    candidates = open_replays.copy()
    if len(candidates) > 1:
        error = ReplayError(
            f"{len(candidates)} replays are open, and this thread belongs to none of them. Hand it "
            "its replay with acp.bind(function)."
        )
        for candidate in candidates:
            candidate.remember(error)
        raise error
    return candidates[0] if candidates else None


def recorded_call(
    recipe: "Recipe", args: tuple[Any, ...], kwargs: dict[str, Any]
) -> "Playback | None":
    """What stands in for this call. None if it is to run for real."""
    if recipe.call and (replay := active_replay()):
        arguments = recipe.name_arguments(args, kwargs)
        return replay.claim(recipe.call, recipe.name, arguments, captured=recipe.capture_input)
    return None
