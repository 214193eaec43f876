"""A run's labels.jsonl. It only grows, so several processes may label one run at once."""

import math
import os
from datetime import datetime
from pathlib import Path

import msgspec

from tracebus.events import LabelValue, RunLabelled
from tracebus.store._disk import write_file
from tracebus.store._format import LABELS, RunFolderError, utc
from tracebus.store._json import find_file
from tracebus.values import Masking, freeze_text

_LONGEST_NAME = 300
_LONGEST_TEXT = 100_000


class Label(msgspec.Struct, frozen=True):
    """The value None takes a label away."""

    name: str
    value: LabelValue | None
    note: str = ""
    time: datetime | None = None


_decode = msgspec.json.Decoder(Label).decode


def checked_label(name: object, value: object, note: object, masking: Masking) -> Label:
    """With its texts masked. Raises TypeError or ValueError."""
    if not isinstance(name, str) or not 0 < len(name.strip()) <= _LONGEST_NAME:
        raise ValueError(f"A label's name must be text of 1 to {_LONGEST_NAME} characters.")
    if getattr(value, "shape", None) == ():  # A numpy scalar, as a metric often is.
        value = value.item()  # type: ignore[attr-defined]
    if not isinstance(value, bool | int | float | str | None) or not isinstance(note, str):
        raise TypeError("A label's value is a boolean, a number or text, and its note is text.")
    if isinstance(value, int | float) and not abs(value) < (
        2**63 if type(value) is int else math.inf
    ):
        raise ValueError(
            f"The label {name!r} must be a finite number, and a whole one under 2**63."
        )
    if max(len(note), len(str(value))) > _LONGEST_TEXT:
        raise ValueError(f"A label's value and note take up to {_LONGEST_TEXT:,} characters each.")
    if isinstance(value, str):
        value = freeze_text(value, masking)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        value = int(value) if isinstance(value, int) else float(value)  # As from an enum.
    return Label(freeze_text(name.strip(), masking), value, freeze_text(note, masking))


def label_of(event: RunLabelled) -> Label:
    return Label(event.name, event.value, event.note, utc(event.time))


def append_label(folder: Path, label: Label, *, fsync: bool = False) -> None:
    """Raises OSError, also for a link, which a folder from elsewhere could point at any file."""
    mode = os.O_APPEND | getattr(os, "O_NOFOLLOW", 0)
    # An editor may have saved the file without its last line break.
    start = b"\n" * (_content(folder)[-1:] not in (b"", b"\n"))
    write_file(folder / LABELS, [start + msgspec.json.encode(label) + b"\n"], mode, fsync)


def label_history(folder: Path) -> list[Label]:
    """Every line, oldest first. Raises RunFolderError."""
    try:
        lines = _content(folder).decode("utf-8-sig").split("\n")
        return [_decode(line) for line in lines if line.strip()]
    except (OSError, ValueError) as error:
        raise RunFolderError(f"{folder / LABELS} cannot be read ({error}). Mend it.") from error


def current_labels(folder: Path) -> dict[str, Label]:
    latest = {label.name: label for label in label_history(folder)}
    return {name: label for name, label in latest.items() if label.value is not None}


def label_value(text: str) -> LabelValue | None:
    """What a user means by typing *text*. Quotes keep it text, and nothing at all is None."""
    word = text.strip().lower()
    try:
        return msgspec.json.decode(word if word in ("true", "false") else text, type=LabelValue)
    except msgspec.DecodeError:
        return text if word else None


def _content(folder: Path) -> bytes:
    path = find_file(folder, LABELS)
    return Path(path).read_bytes() if path else b""
