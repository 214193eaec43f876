"""A small agent whose run holds one of everything that a forwarder has to carry."""

import contextlib
from pathlib import Path

import acp

REPLY = {
    "model": "gpt-4o-2024-08-06",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Order twelve."}}],
    "usage": {
        "prompt_tokens": 120,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 100},
    },
}


@acp.llm_wrapper
def ask(messages):
    return REPLY


@acp.tool
def look_up(sku):
    return {"sku": sku, "price": 2.5}


@acp.tool
def reserve(sku):
    raise LookupError(f"{sku} is sold out")


def work(sku="Ä-1"):
    acp.update_memory({"goal": sku})
    with acp.step("act", {"sku": sku}, name="quote") as step:
        ask([{"role": "user", "content": f"How many {sku}?"}])
        look_up(sku)
        with contextlib.suppress(LookupError):
            reserve(sku)
        step.set_output("state", "ordered")


def files_of(folder):
    """The content of every file in a run's folder, by its relative path."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert paths, f"{folder} is missing or empty"
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
