"""Folders of runs, for the commands that read many."""

import contextlib
import json
from datetime import UTC, datetime, timedelta

from sample_agent import ask, look_up, reserve

import tracebus

# 20 tokens at $2.50 a million, 100 cached at $1.25, and 7 out at $10.
COST_OF_A_CALL = 0.000245


def order(sku="A-1", *, fails=False, days_ago=0, **session):
    """One model call and one tool call, and then one that fails if it *fails*."""
    with contextlib.suppress(LookupError), tracebus.session(**session) as run:
        handle(sku, fails)
    if days_ago:
        meta = json.loads((run.path / "meta.json").read_text())
        time = (datetime.now(UTC) - timedelta(days_ago)).isoformat()
        (run.path / "meta.json").write_text(
            json.dumps(meta | {"start_time": time, "end_time": time})
        )
    return run


def handle(sku, fails):
    @tracebus.entry
    def answer(sku):
        ask([{"role": "user", "content": f"How many {sku}?"}])
        price = look_up(sku)["price"]
        return reserve(sku) if fails else price

    return answer(sku)
