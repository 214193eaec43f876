"""Seeding a process's random generators, so that a replay draws what the recording drew.

Each recording has a fresh seed, so the program is as unpredictable as it is without tracebus. A
seed that the program gives comes later, and wins.
"""

import random
import sys

from tracebus import recorder
from tracebus.integrations import when_imported


class ProcessSeeds:
    def __init__(self) -> None:
        #: The name of the block that ``random`` starts with.
        self.first_block = 0
        self._for_numpy = random.Random()

    def seed(self, text: str) -> None:
        """Also in a forked child, where Python seeds ``random`` anew and numpy does not."""
        random.seed(text)
        self.first_block = recorder.random_state().block_name
        self._for_numpy.seed(f"{text} numpy")

    def watch_numpy(self) -> None:
        when_imported("numpy.random", self._seed_numpy, at_once=True)

    def _seed_numpy(self) -> None:
        module = sys.modules["numpy.random"]
        module.seed(self._for_numpy.getrandbits(32))
        # Where `default_rng()`, and any other generator without a seed, gets one.
        module.bit_generator.randbits = self._entropy

    def _entropy(self, bits: int) -> int:
        """A replay holds a call back, so a generator made in one must not shift later ones."""
        scope = recorder.innermost()
        source = random.SystemRandom() if scope and scope.in_call else self._for_numpy
        return source.getrandbits(bits)
