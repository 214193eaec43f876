"""One run of a bundle, as either engine is asked for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ._types import PriorOutputs
from ._values import Object


@dataclass(slots=True, kw_only=True)
class Job:
    bundle: str
    run_id: str
    env: Mapping[str, str]
    inputs: Object
    files: dict[str, Path]  # The inputs that are files.
    start_at: str | None = None
    stop_after: str | None = None
    seed_outputs: Object | None = None
    prior_outputs: PriorOutputs | None = None
    advisory_inputs: Sequence[str] = ()
    checkpoint: Path | None = None
    resume: Path | None = None
    answers: Object = field(default_factory=dict)
    stream_tokens: bool = False


def is_run_id(text: str) -> bool:
    """Tell whether *text* can name a run's folder without leading anywhere else."""
    return text not in ("", ".", "..") and not set(text) & set("/\\\0")


# A variable, not a flag, so that the Go binary ignores it: the file of the tools' signatures.
SIGNATURES_VARIABLE = "AGENT_RUNTIME_TOOL_SIGNATURES"
# By this header our executable says which `tool_start` event a call belongs to.
SPAN_HEADER = "x-agent-runtime-span"
KEY_HEADER = "idempotency-key"
ANSWERS_HEADER = "x-agent-runtime-answers"  # A JSON array, of the answers that the call has had.
# A variable too: if it is set, our executable has a model's tokens among its events.
TOKENS_VARIABLE = "AGENT_RUNTIME_STREAM_TOKENS"
