"""The steps whose input and result are those of their run: entries, agents and ECP requests."""

from collections.abc import Iterable
from typing import Any

from tracebus.store._call_record import CallHeader
from tracebus.store._step import Step, stored_call
from tracebus.values import canonical_json


def entry_steps(roots: Iterable[Step]) -> list[Step]:
    """In starting order. One inside another, or inside a call, belongs to a sub-agent."""
    found = []
    pending = list(roots)
    for step in pending:
        if _is_entry(step):
            found.append(step)
        elif step.children and not stored_call(step, CallHeader).kind:
            pending += step.children
    return sorted(found, key=lambda step: step.step_id)


def _is_entry(step: Step) -> bool:
    return step.phase == "act" and stored_call(step, CallHeader).entry is not None


def entry_result(step: Step) -> Any:
    """What the function returned or, of a generator, the list of its items."""
    output = step.output
    return output.get("items", output.get("result")) if isinstance(output, dict) else output


def ecp_steps(roots: Iterable[Step]) -> list[Step]:
    """The requests by which an ECP evaluator gave the agent its inputs."""
    return [step for step in roots if step.source == "ecp" and step.name == "agent/step"]


def agent_results(roots: Iterable[Step]) -> list[Any]:
    """The outputs of a framework's outermost agents, and of flows, in an order of their own.

    An agent that was streamed has none, so those of its nodes stand for it.
    """
    results = []
    pending = list(filter(_is_agent_or_node, roots))
    for step in pending:
        if (output := step.output) is None:
            pending += filter(_is_agent_or_node, step.children)
        else:
            results.append(output)
    return sorted(results, key=canonical_json)


def _is_agent_or_node(step: Step) -> bool:
    metadata = step.metadata if step.phase == "act" else None
    if not isinstance(metadata, dict):
        return False
    return step.source == "flow" or metadata.get("role") in ("agent", "node")
