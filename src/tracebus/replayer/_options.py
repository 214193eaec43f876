"""What a user can ask of a replay. ``tracebus.replay`` describes each option."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

OnMiss = Literal["raise", "nearest", "live"]
# A step's id or, in a recording of several runs, a run's number from 1 and an id in that run.
StepChoice = int | tuple[int, int]


@dataclass(kw_only=True)
class ReplayOptions:
    ignore: Iterable[str] = ()
    overrides: Mapping[Any, object] | None = None
    live_from: StepChoice | None = None
    on_miss: OnMiss = "raise"
    live: Literal["models"] | None = None
    strict: bool = False
    allow: Iterable[str] = ()

    def __post_init__(self) -> None:
        if self.on_miss not in get_args(OnMiss):
            raise ValueError(f"on_miss must be 'nearest', 'raise' or 'live', not {self.on_miss!r}.")
        if self.live not in ("models", None):
            raise ValueError(f"live must be 'models' or None, not {self.live!r}.")
        self.ignore, self.allow = _listed(self.ignore), _listed(self.allow)

    @property
    def may_run_tools(self) -> bool:
        return self.on_miss == "live" or self.live_from is not None


def _listed(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
