"""Running an agent again while its recorded calls stand in for the real ones.

A replay is one of the recorder's interceptors. ``guard_this_process`` and ``join_replay`` install
one in a new process, which is told their names through its environment.
"""

from tracebus.replayer._api import Replay, replay
from tracebus.replayer._environment import guard_this_process
from tracebus.replayer._errors import ReplayDivergence, ReplayError
from tracebus.replayer._files import changed_files, describe_files
from tracebus.replayer._generated import GeneratedValues
from tracebus.replayer._program import ProgramReplay, join_replay
from tracebus.replayer._readings import Period
from tracebus.replayer._replayer import Replayer, describe_unused
