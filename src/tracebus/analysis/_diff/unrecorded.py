"""The places where a recording does not hold the real value, so that equal text proves nothing."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import msgspec

from tracebus.analysis._diff.values import find_changes, member_path
from tracebus.events import MASK, NOT_RECORDED
from tracebus.store import Step, counted, printable, step_reference
from tracebus.values import TOO_DEEP, TOO_LARGE, Shape

# A path, and why the value there is not known.
Unrecorded = tuple[str, str]

_REASONS = {
    TOO_LARGE: "it was too large to record",
    TOO_DEEP: "it was nested too deeply to record",
    msgspec.json.decode(NOT_RECORDED): "it was left out of the recording",
}
_STAND_IN = re.compile(r"<([A-Za-z_]\w*(?:\.(?:<locals>|\w[\w\[\], ]*))*)>")
# Why some values do not replay although their JSON says all about them.
_SHOWN_WHOLE = (
    "a view of a dict",
    "a server's response",
    "it refers to itself",
    "only a stand-in for <class ",
)
# What older recordings have in the place of the values that are now stored.
_OLD_STAND_IN = re.compile(
    r"<(?:numpy\.(?:ma\.(?:core\.)?)?\w+|PIL\.\w+\.\w*Image\w*|pandas\.(?:\w+\.)*\w*"
    r"(?:DataFrame|Series|Index|Array|Categorical|Timedelta|Period|Interval|NAType)"
    r"|(?:starlette|fastapi)\.responses\.\w+)>"
)


class NotCompared(msgspec.Struct, frozen=True):
    """A value that neither side holds. With no *step*, it is in the memory or the run's error."""

    step: Step | None
    path: str
    reason: str

    def __str__(self) -> str:
        where = f"{step_reference(self.step)}, " if self.step else ""
        return f"{where}{printable(self.path, 120)}: {printable(self.reason)}"

    def record(self) -> dict[str, Any]:
        return {"step": self.step and self.step.step_id, "path": self.path, "reason": self.reason}


def describe_not_compared(values: Sequence[NotCompared], most: int | None = 5) -> list[str]:
    """A heading, and an indented line for each of the first *most* values."""
    lines = [f"{counted(len(values), 'value')} could not be compared:"]
    lines += [f"  {value}" for value in values[:most]]
    if most and len(values) > most:
        lines.append(f"  and {len(values) - most:,} more")
    return lines


def may_be_unrecorded(encoded: bytes) -> bool:
    """A quick test of some JSON, which spares most values the walk of :func:`find_unrecorded`."""
    return b'"<' in encoded or MASK.encode() in encoded or bytes(NOT_RECORDED) in encoded


def find_unrecorded(value: Any, path: str = "") -> list[Unrecorded]:
    """The masks, stand-ins and cuts in JSON data."""
    found: list[Unrecorded] = []
    pending = [(path, value)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, str):
            found += [(path, reason)] if (reason := _reason(value)) else []
        elif isinstance(value, list) and may_be_unrecorded(msgspec.json.encode(value)):
            pending += reversed([(f"{path}[{index}]", item) for index, item in enumerate(value)])
        elif isinstance(value, dict) and may_be_unrecorded(msgspec.json.encode(value)):
            found += [(member_path(path, key), why) for key in value if (why := _reason(key))]
            pending += reversed([(member_path(path, key), item) for key, item in value.items()])
    return found


def _reason(text: str) -> str | None:
    if MASK in text:
        return "it is masked" if text == MASK else "part of it is masked"
    if not text.startswith(("<", "[")):
        return None
    if text in _REASONS:
        return _REASONS[text]
    stand_in = _STAND_IN.fullmatch(text)
    # A name with no module must be a built-in class, or else it is a tag such as <br>.
    if stand_in and ("." in text or stand_in[1] in _built_in_classes()):
        return f"only its class is recorded, {stand_in[1]}"
    return None


@cache
def _built_in_classes() -> set[str]:
    kinds: list[type] = [object, *object.__subclasses__()]
    return {kind.__name__ for kind in kinds if kind.__module__ == "builtins"}


def hidden_state(shape: Shape, value: Any, path: str) -> Iterator[Unrecorded]:
    """The objects in *value* that held more than their JSON shows, as their *shape* tells."""
    if shape.kind == "lost" and not (isinstance(value, str) and _reason(value)):
        if not shape.why.startswith(_SHOWN_WHOLE):
            yield path, shape.why
    elif "attributes" in shape.extras:
        yield path, "it has attributes besides those shown"
    if shape.wrapped:
        yield from hidden_state(shape.wrapped, value, path)
    for key, inner in shape.members.items():
        if isinstance(value, dict) and key in value:
            yield from hidden_state(inner, value[key], member_path(path, key))
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            yield from hidden_state(inner, value[int(key)], f"{path}[{key}]")


def equal_but_for_old_stand_ins(recorded: Any, live: Any) -> bool:
    """Whether *recorded* has only the class of a value, such as an array, that *live* has whole."""
    if not _OLD_STAND_IN.search(msgspec.json.encode(recorded).decode()):
        return False
    return all(
        change.kind == "changed" and _OLD_STAND_IN.fullmatch(str(change.left))
        for change in find_changes(recorded, live)
    )
