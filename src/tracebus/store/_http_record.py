"""What a step keeps of an HTTP reply, so that a client can be given it again.

The body is stored decoded and masked, in one of four forms: not at all if the step's output holds
it, as a table if it is a stream of events, as text, or in base64. No form depends on the pieces in
which the body arrived.
"""

import base64
import itertools
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

# Of a larger upload or download, only the size is kept.
MAX_BODY_BYTES = 32 * 2**20

_EVENT_ENDINGS = ("\r\n\r\n", "\n\n", "\n")
_QUOTE = '"'


class EventTable(Struct):
    """The events of a stream, which mostly repeat one another but for a few words.

    Each event is cut at its quotation marks, and events with as many pieces share a *layout*. That
    lists a text for what they all have in common, and a list for each piece that varies.
    """

    ending: str  # What separates the events.
    layouts: list[list[str | list[str]]]
    order: list[tuple[int, int]]  # A layout's index, and how many events in a row have it.

    @classmethod
    def of(cls, text: str) -> "EventTable":
        ending = next((ending for ending in _EVENT_ENDINGS if ending in text), "\n")
        events = [event.split(_QUOTE) for event in text.split(ending)]
        alike: defaultdict[int, list[list[str]]] = defaultdict(list)
        runs = []
        for size, run in itertools.groupby(events, len):
            before = len(alike[size])
            alike[size] += run
            runs.append((size, len(alike[size]) - before))
        indexes = {size: index for index, size in enumerate(alike)}
        order = [(indexes[size], count) for size, count in runs]
        return cls(ending, [_layout(rows) for rows in alike.values()], order)

    def events(self) -> list[str]:
        """Each with its ending. Raises ValueError if the table does not add up."""
        rows = [_rows(layout) for layout in self.layouts]
        texts: list[str] = []
        room = 2 * MAX_BODY_BYTES  # Masking can make a body longer.
        for index, count in self.order:
            for _ in range(count):
                text = next(rows[index], None) if 0 <= index < len(rows) else None
                if text is None or (room := room - len(text) - 1) < 0:
                    raise ValueError("its table of events is damaged")
                texts.append(text)
        return [*(text + self.ending for text in texts[:-1]), *filter(None, texts[-1:])]


def _layout(rows: list[list[str]]) -> list[str | list[str]]:
    layout: list[str | list[str]] = []
    for column in zip(*rows, strict=True):
        first = column[0]
        if column.count(first) < len(column):
            layout.append(list(column))
        elif layout and isinstance(layout[-1], str):
            layout[-1] += _QUOTE + first
        else:
            layout.append(first)
    return layout


def _rows(layout: list[str | list[str]]) -> "map[str]":
    columns = (itertools.repeat(part) if isinstance(part, str) else part for part in layout)
    return map(_QUOTE.join, zip(*columns, strict=False))


class BodyInOutput(Struct, omit_defaults=True):
    """The body is ``output[key]``: that text, or else that value as JSON."""

    key: str
    indent: int | None = None  # As for `msgspec.json.format`. None for a text.
    newline: bool = False  # At the very end.

    def body(self, output: Any) -> bytes:
        value = output[self.key]
        if self.indent is None:
            return str.encode(value)
        encoded = msgspec.json.encode(value)
        if self.indent >= 0:
            encoded = msgspec.json.format(encoded, indent=self.indent)
        return encoded + b"\n" if self.newline else encoded


class HttpRecord(Struct, omit_defaults=True):
    """With no *status*, the request failed before any reply."""

    status: int = 0
    reason: str = ""
    headers: list[tuple[str, str]] = []

    in_output: BodyInOutput | None = None
    events: EventTable | None = None
    text: str | None = None
    base64: str | None = None

    # The body has been taken out of the encoding that its headers name.
    decoded: bool = False
    # The caller closed the reply before its end.
    left_open: bool = False
    # The connection closed before the end, and the client raised an error of its own.
    cut: bool = False
    # Bytes that the reply had announced, and that were never read.
    missing: int = 0
    too_large: bool = False
    upload_not_kept: bool = False

    def keep(self, body: bytes, output: dict[str, Any], key: str, *, streamed: bool) -> None:
        """Store *body*, unless it can be made again from ``output[key]``."""
        self.in_output = self.events = self.text = self.base64 = None
        try:
            text = body.decode()
        except UnicodeDecodeError:
            self.base64 = base64.b64encode(body).decode()
            return
        if streamed:
            self.events = EventTable.of(text)
        elif key in output and (form := _likely_form(text, output[key], key)).body(output) == body:
            self.in_output = form
        elif text:
            self.text = text

    def chunks(self, output: Any) -> list[bytes]:
        """The body, in a piece for each event. Raises ValueError if the record is damaged."""
        if self.events:
            return [event.encode() for event in self.events.events()]
        try:
            if self.in_output:
                body = self.in_output.body(output)
            else:
                body = base64.b64decode(self.base64) if self.base64 else (self.text or "").encode()
        except (LookupError, TypeError) as error:
            raise ValueError("its body is missing from its output") from error
        return [body] if body else []


def _likely_form(text: str, value: object, key: str) -> BodyInOutput:
    if isinstance(value, str):
        return BodyInOutput(key)
    start = text[:80]
    indent = 2 if start[1:2] == "\n" else 0 if '": ' in start else -1
    return BodyInOutput(key, indent, text.endswith("\n"))
