"""What the command writes for people, on stderr."""

import sys

from .._failure import printable
from .._values import Object

_TAG_AND_WORD = {
    "flow_start": "[FLOW]  start",
    "flow_done": "[FLOW]  done",
    "flow_error": "[FLOW]  error",
    "node_start": "[NODE]  start",
    "node_done": "[NODE]  done",
    "node_error": "[NODE]  error",
    "node_retry": "[NODE]  retry",
    "node_skip": "[NODE]  skip",
    "tool_start": "[TOOL]  call",
    "tool_done": "[TOOL]  done",
    "tool_error": "[TOOL]  error",
    "builtin_tool_used": "[TOOL]  hosted",
    "llm_request": "[LLM]   ask",
    "llm_response": "[LLM]   answer",
    "llm_error": "[LLM]   error",
    "agent_iteration": "[AGENT] round",
    "router_llm_decision": "[ROUTE] decide",
    "router_branch": "[ROUTE] branch",
    "map_start": "[MAP]   start",
    "map_item_done": "[MAP]   item",
    "loop_start": "[LOOP]  start",
    "loop_item_done": "[LOOP]  item",
    "loop_queue_extended": "[LOOP]  grow",
    "parallel_start": "[PAR]   start",
    "parallel_branch_done": "[PAR]   branch",
    "subflow_start": "[SUB]   start",
    "subflow_done": "[SUB]   done",
}
_DETAILS = (
    "flow", "type", "tool", "model", "attempt", "item_index", "item_count", "branch_name",
    "condition", "chosen_target", "input_tokens", "output_tokens", "reused", "duration_ms", "error",
)  # fmt: skip


def complain(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")


def show_progress(event: Object) -> None:
    subject = event.get("node") or event.get("bundle", "")
    details = " ".join(f"{key}={event[key]}" for key in _DETAILS if key in event)
    complain(f"{_TAG_AND_WORD[event['event']]:<15} {subject:<24} {details}".replace("\n", "\\n"))
