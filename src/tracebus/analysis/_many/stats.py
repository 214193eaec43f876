"""Totals over many runs. A replay counts as no run, and only its live calls cost anything."""

import math
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tracebus import store
from tracebus.analysis._many.indexing import indexed_cost
from tracebus.analysis._prices import Cost
from tracebus.events import FAILED_STATUSES, OPEN_STATUSES

Grouping = Literal["day", "agent", "model", "tool"]

_MOST_CAUSES = 20

_SPENT = (
    "total({0}.input_tokens), total({0}.output_tokens), total({0}.cost_usd), max({0}.cost_doubt)"
)
_IS_RUN = "r.replay_of IS NULL"
_FAILED = "r.status IN ('failure', 'killed')"
_OF_RUNS = f"""
SELECT {{key}}, total({_IS_RUN}), total({_IS_RUN}), total({_IS_RUN} AND {_FAILED}),
    total({_IS_RUN} AND r.status IN ('active', 'damaged', 'incomplete', 'unknown')),
    group_concat(iif({_IS_RUN}, r.duration_ms, NULL)), {_SPENT.format("r")}
FROM chosen_runs r GROUP BY 1
"""
_OF_CALLS = f"""
SELECT {{key}}, count(DISTINCT s.run), count(*), total(s.status IN {FAILED_STATUSES}),
    total(s.status IN {OPEN_STATUSES}), group_concat(s.duration_ms), {_SPENT.format("s")}
FROM step_rows s WHERE {{condition}} AND NOT s.replayed AND s.status != 'retry'
    AND s.run IN (SELECT key FROM chosen_runs) GROUP BY 1
"""
STATS_QUERIES: dict[str, str] = {
    "day": _OF_RUNS.format(key="coalesce(date(r.started, 'unixepoch', 'localtime'), 'unknown')"),
    "agent": _OF_RUNS.format(key="coalesce(r.agent_version, '')"),
    "model": _OF_CALLS.format(key="coalesce(s.model, 'unknown')", condition="s.calls_model"),
    "tool": _OF_CALLS.format(key="s.name", condition="s.phase = 'tool'"),
}
# With max(), SQLite takes the other columns from the row that has it: the latest run.
_CAUSES = f"""
SELECT cause, count(*), run_id, folder, max(started) FROM chosen_runs r
WHERE {_FAILED} AND {_IS_RUN} GROUP BY cause ORDER BY 2 DESC, 1
"""


class Group(Struct):
    """``count`` is that of the runs or, for a model or a tool, of its calls.

    The ``undecided`` ones have not ended, or their recording is damaged.
    """

    key: str
    runs: int
    count: int
    failures: int
    undecided: int
    durations: list[float]  # Sorted.
    input_tokens: int
    output_tokens: int
    cost: Cost

    @property
    def failure_rate(self) -> float | None:
        decided = self.count - self.undecided
        return self.failures / decided if decided else None

    def percentile(self, share: float) -> float | None:
        """Between the two nearest times, as a median is."""
        if not self.durations:
            return None
        position = share * (len(self.durations) - 1)
        below, above = (self.durations[f(position)] for f in (math.floor, math.ceil))
        return round(below + (above - below) * (position % 1), 3)

    def record(self) -> dict[str, Any]:
        return {
            "runs": self.runs,
            "failures": self.failures,
            "undecided": self.undecided,
            "failure_rate": self.failure_rate,
            "median_ms": self.percentile(0.5),
            "p95_ms": self.percentile(0.95),
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "tokens": self.input_tokens + self.output_tokens,
            "cost_usd": round(self.cost.known_usd, 12),
            "cost_is_exact": not (self.cost.unknown_models or self.cost.estimated),
            "cost": str(self.cost),
        }


class FailureCause(Struct, frozen=True):
    cause: str
    runs: int
    example: str


class Stats(Struct, frozen=True):
    by: Grouping
    total: Group
    replays: int
    groups: list[Group]
    causes: list[FailureCause]
    other_causes: int

    def record(self) -> dict[str, Any]:
        calls = self.by in ("model", "tool")
        return {
            **self.total.record(),
            "replays": self.replays,
            "by": self.by,
            "groups": [
                {self.by: group.key, **({"calls": group.count} if calls else {}), **group.record()}
                for group in self.groups
            ],
            "causes": msgspec.to_builtins(self.causes),
            "other_causes": self.other_causes,
        }


def run_stats(session: "store.IndexSession", by: Grouping) -> Stats:
    of_runs = groups_by(session, "day" if by == "day" else "agent")
    execute = session.database.execute
    (replays,) = execute("SELECT count(replay_of) FROM chosen_runs").fetchone()
    causes = [FailureCause(*row[:3]) for row in execute(_CAUSES)]
    groups = of_runs if by in ("day", "agent") else groups_by(session, by)
    others = max(0, len(causes) - _MOST_CAUSES)
    return Stats(by, _sum(of_runs), replays, groups, causes[:_MOST_CAUSES], others)


def groups_by(session: "store.IndexSession", by: Grouping) -> list[Group]:
    """Days in their order, and else the one with the most failures first."""
    groups = []
    for key, *counts, times, given, made, usd, doubt in session.database.execute(STATS_QUERIES[by]):
        runs, count, failures, undecided = map(int, counts)
        durations = sorted(msgspec.json.decode(f"[{times or ''}]"))
        cost = indexed_cost(usd, doubt)
        groups.append(
            Group(key, runs, count, failures, undecided, durations, int(given), int(made), cost)
        )
    return groups if by == "day" else sorted(groups, key=lambda g: (-g.failures, -g.count))


def _sum(groups: list[Group]) -> Group:
    def total(field: str) -> int:
        return sum(getattr(group, field) for group in groups)

    return Group(
        "all",
        total("runs"),
        total("count"),
        total("failures"),
        total("undecided"),
        sorted(duration for group in groups for duration in group.durations),
        total("input_tokens"),
        total("output_tokens"),
        sum((group.cost for group in groups), Cost()),
    )
