"""Running an agent again while its recorded calls stand in for the real ones."""

from tracebus.replayer._api import Replay, replay
from tracebus.replayer._playback import Playback
from tracebus.replayer._program import ProgramReplay, replay_this_program
from tracebus.replayer._replayer import Replayer, describe_unused

__all__ = [
    "Playback",
    "ProgramReplay",
    "Replay",
    "Replayer",
    "describe_unused",
    "replay",
    "replay_this_program",
]
