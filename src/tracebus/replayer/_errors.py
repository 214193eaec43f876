"""What a replay raises."""

from collections.abc import Callable

from tracebus.recorder import InterceptorError


class ReplayError(InterceptorError):
    """A replay cannot go on faithfully, as when a recorded result cannot be made again.

    No retry swallows it. If the agent catches it, it is raised again when the replay's block ends.
    """


class ReplayDivergence(ReplayError):
    """The agent did something that is not in the recording, such as a call with new arguments."""


# Keeps a problem until the replay's end, and returns it.
Remember = Callable[[ReplayError], ReplayError]
