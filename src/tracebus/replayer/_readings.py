"""Telling whether a text in a request was read from the clock, or is a constant that looks alike.

It is a reading if the clock showed it while the run lasted. The recorded one may be in any time
zone, since a recording is replayed on other machines.
"""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

_HOUR, _DAY = 3600, 86400
_ZONE_STEP = 900  # Time zones lie a multiple of this apart.

_FRACTION = r"(?:[.,]\d{1,9})?"
FORMS = {
    "date": re.compile(r"\d{4}-\d\d-\d\d"),
    "clock": re.compile(rf"\d\d:\d\d(?::\d\d{_FRACTION})?"),
    "file name": re.compile(r"\d{8}[T_-]?\d{6}"),
    "epoch": re.compile(rf"\d{{10}}(?:\d{{3}}){{0,3}}{_FRACTION}"),
}
_ANY_FORM = re.compile(
    rf"(?<!\d)(?:{'|'.join(f'({form.pattern})' for form in FORMS.values())})(?!\d)"
)


class Period(NamedTuple):
    """In seconds since 1970."""

    start: float
    end: float

    def shows(self, seconds: float, precision: float, cycle: float) -> bool:
        """Whether a clock that repeats itself after *cycle* showed *seconds* in this period."""
        return (seconds + precision - self.start) % cycle <= self.end - self.start + precision


def find_times(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each text that has the form of a time, with the name of that form."""
    names = list(FORMS)
    for match in _ANY_FORM.finditer(text):
        yield names[(match.lastindex or 1) - 1], match


def are_readings(form: str, live: str, recorded: str, now: Period, then: Period) -> bool:
    if form == "date":
        return live in _dates(now) and recorded in _dates(then)
    if form == "file name":
        if live[:8] != recorded[:8]:
            return False
        live, recorded = (f"{text[-6:-4]}:{text[-4:-2]}:{text[-2:]}" for text in (live, recorded))
    parse = _epoch_seconds if form == "epoch" else _seconds_of_day
    (new, precision), (old, old_precision) = parse(live), parse(recorded)
    cycle = float("inf") if form == "epoch" else _DAY / 2
    zones = (0,) if form == "epoch" else (0, time.localtime().tm_gmtoff)
    if any(now.shows(new - zone, precision, cycle) for zone in zones):
        return then.shows(old, old_precision, cycle if form == "epoch" else _ZONE_STEP)
    # Another zone's time, or a deadline: the same number of whole hours from now, in both runs.
    if precision > 1 or new % 60 == old % 60 == 0:
        return False
    hours = round((new - now.start) / _HOUR) * _HOUR
    return now.shows(new - hours, precision, cycle) and then.shows(
        old - hours, old_precision, cycle
    )


def _dates(period: Period) -> set[str]:
    zones = (time.gmtime, time.localtime)
    return {time.strftime("%Y-%m-%d", zone(moment)) for moment in period for zone in zones}


def _seconds_of_day(text: str) -> tuple[float, float]:
    """And how much later the true time may have been."""
    hours, minutes, *seconds = text.replace(",", ".").split(":")
    whole_minutes = int(hours) * _HOUR + int(minutes) * 60
    return (whole_minutes + float(seconds[0]), 1) if seconds else (whole_minutes, 60)


def _epoch_seconds(text: str) -> tuple[float, float]:
    digits = re.sub(r"\D", "", text)
    return float(f"{digits[:10]}.{digits[10:]}"), 1
