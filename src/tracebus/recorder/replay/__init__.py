"""Running an agent again while its recorded calls stand in for the real ones."""

from tracebus.recorder.replay._playback import Playback
from tracebus.recorder.replay._program import ProgramReplay, Report
from tracebus.recorder.replay._replayer import Replayer, describe_unused

__all__ = ["Playback", "ProgramReplay", "Replayer", "Report", "describe_unused"]
