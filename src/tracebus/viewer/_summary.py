"""A run as one row of the list, and as the heading of its page."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tracebus.analysis import run_cost
from tracebus.store import Run, printable

_SEARCHED_METADATA_CHARACTERS = 500


def address_name(folder_name: str) -> str:
    """What addresses call a run: its folder's name, which need not even be valid text."""
    return quote(folder_name, safe="", errors="surrogateescape")


def summarise(name: str, run: Run) -> dict[str, Any]:
    meta, usage = run.meta, run.usage_by_model
    tokens = sum(each.total_tokens for each in usage.values())
    tags = meta.get("tags")
    metadata = json.dumps(meta["metadata"], ensure_ascii=False) if meta.get("metadata") else ""
    models = [*usage] or [str(meta.get("llm") or "")]
    return {
        "name": name,
        "id": printable(run.id),
        "status": printable(run.status),
        "start": run.start_time and run.start_time.timestamp() * 1000,
        "duration": run.duration_ms,
        "steps": run.step_count,
        "tokens": tokens,
        "agent": printable(meta.get("agent_version") or ""),
        "models": [printable(model) for model in models if model and model != "unknown"],
        "tags": [printable(tag) for tag in tags] if isinstance(tags, list) else [],
        "error": run.error and printable(run.error, 500),
        "metadata": metadata[:_SEARCHED_METADATA_CHARACTERS],
    }


def price(run: Run) -> dict[str, Any]:
    """The rest of a summary. It is apart because the first call takes half a second."""
    cost = run_cost(run) if run.usage_by_model else None
    return {"usd": cost and cost.usd, "cost": cost and str(cost)}


def summarise_damage(folder: Path, error: Exception) -> dict[str, Any]:
    return {
        "name": address_name(folder.name),
        "id": printable(folder.name),
        "status": "damaged",
        "problem": printable(error, 2000),
    }
