"""The pages over many runs: their totals, and two versions case by case."""

from collections.abc import Mapping
from typing import Any

from tracebus import analysis, store
from tracebus.viewer._folder import NotFound, address_name
from tracebus.viewer._run_list import selection_in

_MOST_GROUPS = 90


def totals(index: store.RunIndex, query: Mapping[str, str]) -> dict[str, Any]:
    def read(session: store.IndexSession) -> dict[str, Any]:
        stats = analysis.run_stats(session, "day")
        tables = {"day": stats.groups[-_MOST_GROUPS:]}
        left_out = {"day": len(stats.groups) - len(tables["day"])}
        for by in ("agent", "model", "tool"):
            groups = analysis.groups_by(session, by)
            tables[by], left_out[by] = groups[:_MOST_GROUPS], len(groups[_MOST_GROUPS:])
        figures = {
            by: [{"key": group.key, "count": group.count, **group.record()} for group in groups]
            for by, groups in tables.items()
        }
        return stats.record() | {"groups": figures, "left_out": left_out}

    return index.query(selection_in(query), read)


def agent_versions(index: store.RunIndex) -> list[str]:
    """The latest first."""
    sql = (
        "SELECT coalesce(agent_version, '') FROM chosen_runs GROUP BY 1 ORDER BY max(started) DESC"
    )
    selection = store.Selection(with_replays=False, with_outside_links=False)
    return index.query(selection, lambda s: [version for (version,) in s.database.execute(sql)])


def cases(index: store.RunIndex, a: str, b: str) -> dict[str, Any]:
    sides = []
    for version in (a, b):
        selection = store.Selection(agents=(version,), with_replays=False, with_outside_links=False)
        paths = [index.folders.directory / row.name for row in reversed(index.runs(selection))]
        if not paths:
            raise NotFound(f"No run has the agent version {store.printable(version)}.")
        sides.append(list(map(analysis.read_trial, paths)))
    comparison = analysis.compare_trials((a, b), sides[0], sides[1])
    listed = [
        {
            "kind": case.kind,
            "title": case.title,
            "details": list(analysis.details_of(case)),
            "runs": [address_name(trial.path.name) for trial in case.shown],
        }
        for case in comparison.cases
    ]
    for version, unpaired in zip((a, b), comparison.unpaired, strict=True):
        listed += [
            {
                "kind": "unpaired",
                "title": trials[0].title,
                "details": [f"only in {store.printable(version)}"],
                "runs": [address_name(trials[0].path.name)],
            }
            for trials in unpaired
        ]
    return {"summary": list(analysis.summary_of(comparison)), "cases": listed}
