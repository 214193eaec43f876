"""Exceptions as text."""

import traceback
from collections import deque

from tracebus.events import ErrorInfo
from tracebus.values._freezing import freeze_text
from tracebus.values._masking import Masking

_MOST_FRAMES = 50
_MOST_RELATED = 8
_LONGEST_QUOTED_MESSAGE = 2000
_RECORDER_MODULES = ("tracebus.recorder.", "tracebus.replayer.", "tracebus.integrations.")


def describe_error(error: BaseException, masking: Masking) -> ErrorInfo:
    """Never raises. The traceback leaves out source lines, where a secret may be spelt out."""
    kind = type(error)
    message = freeze_text(error, masking)
    try:
        frames = _format_chain(error, masking)
    except Exception:
        frames = ""
    return ErrorInfo(kind.__qualname__, message, str(kind.__module__), frames)


def _format_chain(error: BaseException, masking: Masking) -> str:
    parts: list[str] = []
    seen: set[int] = set()
    pending = deque([("", error)])
    while pending and len(parts) < _MOST_RELATED:
        heading, error = pending.popleft()
        if id(error) in seen:
            continue
        seen.add(id(error))
        parts.append(heading + _format_one(error, masking))
        if isinstance(error, BaseExceptionGroup):
            pending.extend(("In that group:\n", member) for member in error.exceptions)
        if error.__cause__ is not None:
            pending.append(("Caused by:\n", error.__cause__))
        elif error.__context__ is not None and not error.__suppress_context__:
            pending.append(("While handling:\n", error.__context__))
    return "\n\n".join(parts)


def _format_one(error: BaseException, masking: Masking) -> str:
    frames = [
        f'  File "{frame.f_code.co_filename}", line {number}, in {frame.f_code.co_name}\n'
        for frame, number in traceback.walk_tb(error.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith(_RECORDER_MODULES)
    ][-_MOST_FRAMES:]
    stack = "Traceback (most recent call last):\n" + "".join(frames) if frames else ""
    # Masked before it is cut, or half a secret would no longer look like one.
    message = freeze_text(error, masking)[:_LONGEST_QUOTED_MESSAGE]
    return freeze_text(stack, masking) + str(ErrorInfo(type(error).__qualname__, message))
