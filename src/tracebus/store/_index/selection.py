"""Which runs a question is about, as users say it and as SQL."""

import contextlib
import re
import time
from datetime import date, datetime, timedelta
from typing import Any

from msgspec import Struct

from tracebus.events import FAILED_STATUSES, LabelValue
from tracebus.store._index.schema import steps_of
from tracebus.store._labels import label_value

STATUSES = (
    "success", "failure", "stopped", "active", "killed", "damaged", "incomplete", "unknown"
)  # fmt: skip
_STATUS_WORDS = {"running": "active", "failed": "failure", "succeeded": "success"}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) *(s|m|min|h|d|w)")

_RUN_TEXT = (
    "json_array(r.run_id, r.status, iif(r.status = 'active', 'running', ''), r.agent_version, "
    "r.llm, r.termination_reason, r.problem, datetime(r.started, 'unixepoch', 'localtime')) "
    "|| r.tags || r.metadata || coalesce(r.error, '')"
)
_STEP_TEXT = (
    "json_array(s.name, s.model) || coalesce(s.error, '') || coalesce(s.input, '') "
    "|| coalesce(s.output, '') || coalesce(s.metadata, '')"
)


class FilterError(ValueError):
    """The message names the valid forms."""


class Selection(Struct, frozen=True, kw_only=True):
    """A run must pass every filter, but needs only one of the ``statuses`` and of the ``agents``.

    ``limit`` keeps the latest. A label with the value None may have any value.
    """

    since: float | None = None
    until: float | None = None
    statuses: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    labels: tuple[tuple[str, LabelValue | None], ...] = ()
    tools: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    that_failed: bool = False  # Whether a call of each of those tools and models must have failed.
    texts: tuple[str, ...] = ()
    cause: str | None = None
    with_replays: bool = True
    with_outside_links: bool = True
    limit: int | None = None

    @property
    def has_filters(self) -> bool:
        """Besides those that go by what never changes in a run."""
        kept = {key: getattr(self, key) for key in ("limit", "with_replays", "with_outside_links")}
        return self != Selection(**kept)

    def condition(self) -> tuple[str, list[Any]]:
        """For ``run_rows r``, with its parameters. Searches come last, as they are slow."""
        parts: list[tuple[Any, ...]] = []
        for column, value in (
            ("started >=", self.since),
            ("started <", self.until),
            ("cause =", self.cause),
        ):
            parts += [] if value is None else [(f"r.{column} ?", value)]
        agent = "coalesce(r.agent_version, '')"
        for column, values in (("r.status", self.statuses), (agent, self.agents)):
            marks = ", ".join("?" * len(values))
            parts += [(f"{column} IN ({marks})", *values)] if values else []
        parts += [] if self.with_replays else [("r.replay_of IS NULL",)]
        parts += [] if self.with_outside_links else [("NOT r.leads_out",)]
        parts += [("? IN (SELECT value FROM json_each(r.tags))", tag) for tag in self.tags]
        for name, value in self.labels:
            is_it = "l.name = ? AND (? IS NULL OR l.value = ?)"
            parts.append((_has_label(is_it), name, value, value))
        failed = f"s.status IN {FAILED_STATUSES} AND " * self.that_failed
        for tool in self.tools:  # A flow's tool has its version after an @.
            is_it = "s.phase = 'tool' AND (s.name = ? OR instr(s.name, ? || '@') = 1)"
            parts.append((_has_step(failed + is_it), tool, tool))
        for model in self.models:
            is_it = "s.calls_model AND coalesce(s.model, 'unknown') = ?"
            parts.append((_has_step(failed + is_it), model))
        for text in self.texts:
            places = (
                f"holds(?, {_RUN_TEXT})",
                _has_label("holds(?, json_array(l.name, l.value, l.note))"),
                _has_step(f"holds(?, {_STEP_TEXT})"),
                "(r.has_more AND files_hold(?, r.folder))",
            )
            parts.append((f"({' OR '.join(places)})", *[text] * len(places)))
        sql = " AND ".join(part[0] for part in parts) or "true"
        return sql, [parameter for part in parts for parameter in part[1:]]


def _has_step(condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM step_rows s WHERE {steps_of('r.key')} AND {condition})"


def _has_label(condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM label_rows l WHERE l.run = r.key AND {condition})"


def parse_age(text: str) -> float:
    """In seconds."""
    if found := _AGE.fullmatch(text.strip().lower()):
        return float(found[1]) * _SECONDS[found[2]]
    raise FilterError(f"{text!r} is no age. Give one such as 90s, 15m, 12h, 30d or 2w.")


def parse_moment(text: str) -> float:
    """In seconds since 1970. A day starts at local midnight."""
    days_ago = {"today": 0, "yesterday": 1}.get(text.strip().lower())
    day = None if days_ago is None else date.today() - timedelta(days_ago)
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(day or text.strip().upper())).timestamp()
    with contextlib.suppress(FilterError):
        return time.time() - parse_age(text)
    raise FilterError(
        f"{text!r} is no time. Give an age (15m, 12h, 30d, 2w), today, yesterday, a date "
        "(2026-01-31) or a time (2026-01-31T14:00)."
    )


def parse_status(text: str) -> str:
    word = text.strip().lower()
    if (status := _STATUS_WORDS.get(word, word)) in STATUSES:
        return status
    raise FilterError(f"{text!r} is no status. Give one of {', '.join(STATUSES)}.")


def parse_label(text: str) -> tuple[str, LabelValue | None]:
    name, _, value = text.partition("=")
    if not name.strip():
        raise FilterError(f"{text!r} names no label. Give NAME or NAME=VALUE, such as good=false.")
    return name.strip(), label_value(value)
