"""A folder's index, with today's prices in it, and finding a run through it."""

import contextlib
import os
from importlib.util import find_spec
from pathlib import Path

from tracebus import store
from tracebus.analysis._own_prices import VARIABLE, check_own_prices
from tracebus.analysis._prices import Cost, step_cost

# With fewer runs, reading every meta.json is quicker than the index.
_FEW_RUNS = 200


def open_index(
    directory: Path, progress: "store.Progress" = lambda done, total: None
) -> "store.RunIndex":
    """Raises PriceFileError."""
    check_own_prices()
    return store.RunIndex(directory, _price, _prices_in_use(), progress)


def _price(step: store.Step) -> tuple[float, int]:
    cost = step_cost(step) or Cost()
    if cost.unknown_models:
        return cost.known_usd, store.PARTLY_UNKNOWN
    return cost.known_usd, store.LOWER_BOUND if cost.estimated else store.EXACT


def _prices_in_use() -> str:
    own, listed = os.environ.get(VARIABLE, "").strip(), find_spec("genai_prices")
    facts: list[object] = [own and Path(own).expanduser().read_bytes()]
    with contextlib.suppress(OSError):
        facts += (
            [listed.origin, os.stat(listed.origin).st_mtime] if listed and listed.origin else []
        )
    return repr(facts)


def indexed_cost(usd: float, doubt: int) -> Cost:
    unknown = ("unknown",) if doubt == store.PARTLY_UNKNOWN else ()
    return Cost(usd, unknown, estimated=doubt == store.LOWER_BOUND)


def latest_run(
    directory: Path,
    *,
    with_replays: bool = True,
    progress: "store.Progress" = lambda done, total: None,
) -> store.Run:
    folders = store.RunFolders(directory)
    if folders.has_over(_FEW_RUNS):
        selection = store.Selection(limit=1, with_replays=with_replays)
        for row in open_index(directory, progress).runs(selection):
            with contextlib.suppress(store.RunFolderError):
                return folders.load(os.fsdecode(row.folder))
    runs, _ = store.list_runs(directory)
    for run in runs:
        if with_replays or not store.replay_origin(run):
            return run
    if runs:
        raise store.RunFolderError(
            f"All runs in {directory} are replays. Name one of them, or record the program with "
            "`tracebus record -- COMMAND`."
        )
    return store.find_run(None, directory)  # It says why there is none.
