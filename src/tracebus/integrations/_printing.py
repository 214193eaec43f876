"""Output that is left out when a replay's output is compared with that of its recording."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tracebus.concurrency import set_meanwhile

_is_compared: ContextVar[bool] = ContextVar("tracebus.is_output_compared", default=True)

is_output_compared = _is_compared.get


@contextmanager
def output_not_compared() -> Iterator[None]:
    with set_meanwhile(_is_compared, False):
        yield
