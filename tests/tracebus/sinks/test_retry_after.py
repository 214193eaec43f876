import time
from email.utils import formatdate

import pytest

from tracebus.sinks import seconds_asked_for


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("3", 3),
        ("1.5", 1.5),
        ("-1", 0),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("", None),
        ("nan", None),
        (f"Thu, 01 Jan {10**30} 00:00:00 GMT", None),
    ],
)
def test_seconds_and_past_dates(header, seconds):
    assert seconds_asked_for(header) == seconds


def test_a_future_date():
    assert 3000 < seconds_asked_for(formatdate(time.time() + 3600, usegmt=True)) <= 3600
