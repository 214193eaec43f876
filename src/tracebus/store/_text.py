"""Recorded values as text for people."""

import re
from collections.abc import Sequence

from tracebus.events import Usage

# Control characters, line separators, and the marks that reorder text.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object, limit: int = 200) -> str:
    """One line of at most about *limit* characters, which cannot drive a terminal."""
    line = str(text)
    if len(line) > limit:
        line = line[: limit - 3] + "..."
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line)


def format_duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    if milliseconds < 10:
        return f"{milliseconds:.2f} ms"
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 59_995:
        return f"{milliseconds / 1000:.2f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_usage(usage: Usage | None) -> str:
    if not usage or not usage.total_tokens:
        return ""
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    counts = f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out{reasoning}"
    return f"at least {counts}" if usage.incomplete else counts


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abridged(items: Sequence[object], most: int = 10) -> str:
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else "")


def letters_of(tool_name: str) -> str:
    """What is left of a name when frameworks and models have changed its case and its spaces."""
    return re.sub(r"[\W_]", "", tool_name).casefold()
