"""Which recorded function a live one is, among those of its name.

A function is itself if the recording has its identity. Otherwise it may have been moved or
renamed. It then takes the place of a recorded function that this process no longer has, but only
if no other function, live or recorded, fits as well. A plain function that was given the name on
purpose, such as a stub, takes the place of the only recorded one. Either is logged, unless only
the package has changed.
"""

import logging
from collections.abc import Callable, Collection

from tracebus.recorder import decorated_identities
from tracebus.store import printable
from tracebus.values import NotFaithful, class_name, find_class

logger = logging.getLogger("tracebus")

# Never an identity, so that no recorded call has it.
UNKNOWN = ""


def _qualified_name(identity: str) -> str:
    return identity.partition(":")[2]


def _file_and_name(identity: str) -> tuple[str, str]:
    return identity.partition(":")[0].rpartition(".")[2], _qualified_name(identity)


# What a function may have kept, from most to least.
_LIKENESSES: tuple[Callable[[str], object], ...] = (_file_and_name, _qualified_name, lambda _: None)


class Identities:
    """Those of the recorded calls of one name. None stands for calls that have no identity."""

    def __init__(self, name: str) -> None:
        self.recorded: set[str | None] = set()
        self._name = name
        self._matches: dict[str | None, str | None] = {}

    def match(self, live: str | None) -> str | None:
        """The recorded identity that *live* stands for, or :data:`UNKNOWN`."""
        if live in self.recorded:
            return live
        if live not in self._matches:
            self._matches[live] = self._successor_of(live)
        return self._matches[live]

    def _successor_of(self, live: str | None) -> str | None:
        if None in self.recorded:
            if None in self._matches.values():
                logger.warning(
                    "Several functions are named %s, and the recording does not say which made "
                    "each call. Record it again to tell them apart.",
                    printable(self._name),
                )
            return None
        known = {identity for identity in self.recorded if identity}
        if live is None:
            return known.pop() if len(known) == 1 else UNKNOWN
        unclaimed = known.difference(self._matches.values())
        found = self._before_move(live, unclaimed)
        given_the_name = _qualified_name(live).rpartition(".")[2] != self._name
        if not found and given_the_name and not _class_name(live) and len(known) == 1:
            found = next(iter(unclaimed), UNKNOWN)
        had_own_name = found and not found.endswith("<lambda>")
        if had_own_name and _file_and_name(found) != _file_and_name(live):
            logger.warning("The replay takes %s for the recorded %s.", live, printable(found))
        return found

    def _before_move(self, live: str, unclaimed: set[str]) -> str:
        loaded = decorated_identities()
        gone = [identity for identity in unclaimed if not _exists(identity, loaded)]
        rivals = decorated_identities(self._name) - self.recorded - {live}
        for likeness in _LIKENESSES:
            candidates = [identity for identity in gone if likeness(identity) == likeness(live)]
            if candidates:
                contested = any(likeness(rival) == likeness(live) for rival in rivals)
                return UNKNOWN if contested or len(candidates) > 1 else candidates[0]
        return UNKNOWN


def _class_name(identity: str) -> str:
    """That of a method's class, with its module. Empty for a plain function."""
    enclosing = _qualified_name(identity).rpartition(".")[0]
    return "" if not enclosing or enclosing.endswith("<locals>") else identity.rpartition(".")[0]


def _exists(identity: str, loaded: Collection[str]) -> bool:
    """A method's identity names its object's class, which may only have inherited it."""
    if identity in loaded:
        return True
    owner, method = _class_name(identity), identity.rpartition(".")[2]
    if not owner:
        return False
    try:
        kind = find_class(owner)
    except NotFaithful:
        return False
    return class_name(kind) == owner and any(method in vars(base) for base in kind.__mro__)
