"""What arrays, frames and images share: their limits, and the form in which they are stored."""

import sys
from typing import Any

from tracebus.values._classes import NotFaithful
from tracebus.values._contents import Entries, stand_in
from tracebus.values._shapes import Embedded, Shape, lost

MOST_STORED_VALUES = 1_000_000
# Past this many values or pixels, even a digest would hold the agent up for too long.
MOST_DIGESTED_VALUES = 50_000_000

Content = tuple[Any, Shape]


def library(name: str) -> Any:
    if name not in sys.modules:
        raise NotFaithful(
            f"{name} is not loaded. A replay imports nothing that a trace names, so import it "
            "yourself first"
        )
    return sys.modules[name]


def shape_with(kind: str, **details: object) -> Shape:
    """*details* are what the builder of that *kind* needs beyond the JSON."""
    return Shape(kind, extras={name: Embedded(detail) for name, detail in details.items()})


def only_digest(fields: dict[str, Any], digest: str, limit: str) -> Content:
    why = f"it has over {limit}, so only its size and a digest are recorded"
    return Entries((fields | {"sha256": digest}).items()), Shape("digest", why=why)


def of_subclass(value: object, content: Content) -> Content:
    """A subclass may hold more, such as a unit. The stand-in says that this is not recorded."""
    entries = [*content[0].pairs, ("subclass", stand_in(value))]
    return Entries(entries), lost(f"what {stand_in(value)} adds to its base class is not recorded")
