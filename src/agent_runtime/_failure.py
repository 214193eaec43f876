"""Why a node failed, and help with wording it."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Failure(Exception):
    """An error that `on_error` applies to. Any other exception ends the run as itself."""

    def __init__(self, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        #: Neither `skip` nor `retry` applies.
        self.fatal = fatal

    def within(self, place: str) -> None:
        """Put *place* in front of the message, so that it reads from the outside in."""
        self.args = (f"{place}: {self}",)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say of any `Failure` in the block that it happened in *place*."""
    try:
        yield
    except Failure as failure:
        failure.within(place)
        raise


def describe(error: BaseException) -> str:
    """Return the text of a tool's or a client's exception, or its type if it has none."""
    try:
        return str(error) or type(error).__name__
    except Exception:  # Its `__str__` is broken, which must not get past `on_error`.
        return type(error).__name__


def printable(text: str) -> str:
    """Escape what a terminal would obey, line ends aside."""
    return _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def nearest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence, to be appended, that offers the valid name nearest to *name*."""
    by_lower = {candidate.lower(): candidate for candidate in sorted(valid)}
    if close := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f" Did you mean {by_lower[close[0]]!r}?"
    if 0 < len(by_lower) <= 16:
        return f" Choose from: {', '.join(by_lower.values())}."
    return ""
