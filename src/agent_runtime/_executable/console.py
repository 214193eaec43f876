"""What the command writes: its result on stdout, and for people on stderr."""

import json
import sys

from .._failure import printable
from .._values import Object

# A line opens with the first two words of its event's name, as in "[NODE]  start", but for these.
_TAGS = {"builtin": "TOOL", "router": "ROUTE", "parallel": "PAR", "subflow": "SUB"}
_VERBS = {
    "tool_start": "call",
    "builtin_tool_used": "hosted",
    "llm_request": "ask",
    "llm_response": "answer",
    "agent_iteration": "round",
    "router_llm_decision": "decide",
    "loop_queue_extended": "grow",
}
_DETAILS = (
    "flow", "type", "tool", "model", "attempt", "item_index", "item_count", "branch_name",
    "condition", "chosen_target", "input_tokens", "output_tokens", "reused", "duration_ms", "error",
    "call", "text",
)  # fmt: skip


def complain(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")


def print_json(value: object) -> None:
    text = json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))


def show_progress(event: Object) -> None:
    if event["event"] == "llm_token":
        return
    first, second, *_ = event["event"].split("_")
    tag, verb = f"[{_TAGS.get(first, first.upper())}]", _VERBS.get(event["event"], second)
    subject = event.get("node") or event.get("bundle", "")
    details = " ".join(f"{key}={event[key]}" for key in _DETAILS if key in event)
    complain(f"{tag:<7} {verb:<7} {subject:<24} {details}".replace("\n", "\\n"))
