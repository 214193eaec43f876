"""What counts as a step's behaviour, as opposed to what differs on every run."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from tracebus.events import ErrorInfo
from tracebus.models import beyond_the_text
from tracebus.store import Step

_PATTERN_PART = re.compile(r'\["(.*?)"\]|\[[\d*]*\]|([^.\[]+)')


class Ignored:
    """Keys to leave out. A pattern matches the end of a path, and list indexes do not count."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns: list[list[str]] = []
        for pattern in patterns:
            parts = [quoted or plain for quoted, plain in _PATTERN_PART.findall(pattern.strip())]
            if not any(parts):
                raise ValueError(f"{pattern!r} names no key. Give one such as request_id.")
            self._patterns.append([part for part in parts if part])
        self._verdicts: dict[tuple[str, ...], bool] = {}

    def remove_from(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Changes *fields* in place."""
        pending: list[tuple[tuple[str, ...], Any]] = [((), fields)] if self._patterns else []
        while pending:
            path, value = pending.pop()
            if isinstance(value, list):
                pending += [(path, item) for item in value if isinstance(item, dict | list)]
                continue
            for key, member in list(value.items()):
                if self._matches(inner := (*path, key)):
                    del value[key]
                elif isinstance(member, dict | list):
                    pending.append((inner, member))
        return fields

    def _matches(self, path: tuple[str, ...]) -> bool:
        verdict = self._verdicts.get(path)
        if verdict is None:
            verdict = self._verdicts[path] = any(
                len(parts) <= len(path) and all(map(fnmatchcase, path[-len(parts) :], parts))
                for parts in self._patterns
            )
        return verdict


def behaviour(step: Step, ignored: Ignored, *, upstream: bool) -> dict[str, Any]:
    given, output = step.input, step.output
    if isinstance(output, dict):
        if step.phase == "reason" and "text" in output and isinstance(output.get("response"), dict):
            output |= beyond_the_text(output.pop("response"))  # Its ids and times are noise.
        if upstream and isinstance(given, dict) and "toolName" in given:
            output.pop("duration", None)
        if upstream and step.error:
            output.pop("traceback", None)
            output.pop("error", None)
    fields = {
        "name": step.name,
        "input": given,
        "model": step.model,
        "status": step.status,
        # The message of a cancellation names objects of the event loop.
        "error": None if step.status == "cancelled" else error_fields(step.error),
        "output": output,
    }
    return ignored.remove_from(fields)


def error_fields(error: ErrorInfo | None) -> dict[str, str] | None:
    return {"type": error.type, "message": error.message} if error else None
