"""The public values and errors."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

_MOST_LISTED = 20


@dataclass
class FileInput:
    """A local file as a flow input. Its path is made absolute at once."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()


@dataclass
class PriorOutputs:
    """Outputs of prompt and router nodes by fingerprint. Passing one turns reuse on.

    A run reads `entries` and leaves it unchanged. It adds what it computes to `banked`, even
    if it then fails.
    """

    entries: dict[str, dict[str, Any]] = field(default_factory=dict)
    banked: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass
class TraceEvent:
    """Something that happened in a run. Fields that do not apply are empty."""

    event: str
    ts: int
    flow: str = ""
    bundle: str = ""
    node: str = ""
    node_type: str = ""
    tool: str = ""
    model: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)
    output: dict[str, Any] = field(default_factory=dict)
    args: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    attempt: int = 0
    max_retries: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    duration_ms: int = 0
    item_index: int = 0
    item_count: int = 0
    chosen_target: str = ""
    branch_name: str = ""
    reused: bool = False
    fp: str = ""
    span_id: str = ""
    parent_id: str = ""
    text: str = ""
    call: str = ""

    @classmethod
    def from_json(cls, line: str | bytes) -> Self:
        """Read one line of a trace. Keys that are not fields are dropped."""
        return cls(**event_arguments(json.loads(line)))


_FIELD_OF_KEY = {"type": "node_type"} | {f.name: f.name for f in fields(TraceEvent)}


def event_arguments(event: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of the `TraceEvent` for an event as an engine writes it."""
    known = {_FIELD_OF_KEY[k]: v for k, v in event.items() if k in _FIELD_OF_KEY and v is not None}
    return {"event": "", "ts": 0, **known}


class RunError(Exception):
    """The flow started and failed. If a tool or a client raised, that is the `__cause__`."""

    def __init__(self, message: str, run_id: str = "") -> None:
        super().__init__(message)
        self.run_id = run_id


@dataclass
class Question:
    """What a tool has asked with `ask`. To answer, resume with `answers={question.id: ...}`.

    The id is the call's place in the flow, such as "triage/12/refund" for the twelfth item.
    """

    id: str
    text: str
    choices: list[Any] = field(default_factory=list)
    details: Any = None


class RunPaused(Exception):
    """The flow has done all that it can without answers to `questions`. It is no failure."""

    def __init__(self, questions: list[Question], run_id: str = "") -> None:
        listed = "".join(f"\n  {each.id}: {each.text}" for each in questions[:_MOST_LISTED])
        super().__init__(f"the run waits for answers to {len(questions)} question(s):{listed}")
        self.questions = questions
        self.run_id = run_id

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.questions, self.run_id)


class MissingAPIKeyError(RuntimeError):
    """The flow did not start, because the variables in `missing_keys` are unset or empty."""

    def __init__(self, missing_keys: list[str], detail: str = "") -> None:
        message = f"Missing API key(s): {', '.join(sorted(missing_keys))}"
        super().__init__(f"{message}\n\n{detail}" if detail else message)
        self.missing_keys = missing_keys
        self.detail = detail

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.missing_keys, self.detail)
