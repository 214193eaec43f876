"""HTTP's Retry-After header, for forwarders and model providers alike."""

import math
import time
from datetime import UTC


def seconds_asked_for(header: str) -> float | None:
    """None unless *header* is a number of seconds or a date."""
    from email.utils import parsedate_to_datetime

    try:
        seconds = float(header)
    except ValueError:
        try:
            when = parsedate_to_datetime(header)
            seconds = when.replace(tzinfo=when.tzinfo or UTC).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return None if math.isnan(seconds) else max(0.0, seconds)
