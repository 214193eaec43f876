"""Whether the running code is being replayed. ``replay/`` loads only once some code is."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tracebus.concurrency import inside_sink
from tracebus.recorder._scope import innermost

if TYPE_CHECKING:
    from tracebus.recorder._calls import Recipe
    from tracebus.replayer import Playback, Replayer

# By this, `tracebus replay` tells the program that it starts what to replay.
REPLAY_VARIABLE = "TRACEBUS_REPLAY"
GUARD_VARIABLE = "TRACEBUS_REPLAY_GUARD"

_guard = os.environ.get(GUARD_VARIABLE)


class ReplayError(Exception):
    """A replay cannot go on faithfully. No retry swallows it."""


class ReplayDivergence(ReplayError):
    """The agent did something that the recording does not hold."""


# Keeps a problem until the replay's end, and returns it.
Remember = Callable[[ReplayError], ReplayError]

current_replay: ContextVar["Replayer | None"] = ContextVar("tracebus.replay", default=None)
open_replays: list["Replayer"] = []


@contextmanager
def replaying(replay: "Replayer | None") -> Iterator[None]:
    token = current_replay.set(replay)
    try:
        yield
    finally:
        current_replay.reset(token)


def active_replay() -> "Replayer | None":
    """The replay of this context, or else the one that is open anywhere in the process."""
    replay = current_replay.get()
    if (replay is None and not open_replays) or inside_sink.get():
        return None
    if replay is not None:
        return replay
    # Code in a session of its own, which no replay is part of, is another request's.
    scope = innermost()
    apart = scope.recording if scope and scope.recording.stands_apart else None
    candidates = [r for r in open_replays.copy() if r.whole_process or apart in (None, r.enclosing)]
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
    if recipe.call and (replay := replay_for_call(recipe.name)):
        arguments = recipe.name_arguments(args, kwargs)
        return replay.claim(recipe.call, recipe.name, arguments, captured=recipe.capture_input)
    return None


def replay_for_call(name: str) -> "Replayer | None":
    """Like :func:`active_replay`, but raises in a process that a replayed agent has started."""
    replay = active_replay()
    if replay is None and _guard and os.path.exists(_guard) and not inside_sink.get():
        problem = (
            f"{name!r} was called in a new process, which cannot be replayed. Start it from a "
            'tool, whose result is replayed, or let it run with on_miss="live".'
        )
        with open(_guard, "a", encoding="utf-8") as file:
            print(problem, file=file)
        raise ReplayDivergence(problem)
    return replay
