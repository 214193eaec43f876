"""A router node: the first branch whose condition holds, perhaps on a model's decision."""

import operator
from typing import Any

from .._bundle.model import Condition, Decision, Router
from .._failure import Failure, nearest, within
from .._providers.exchange import ModelRequest
from .._values import Object, compact_json, equal, is_number, kind_of
from .calls import call_model
from .messages import find_object, user_turn
from .node_run import NodeRun

_COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}


async def run_router(node: NodeRun, config: Router) -> Object:
    values = await node.bind()
    if config.decide_with:
        values["decision"] = await _decide(node, config.decide_with, values)
    for branch in config.branches:
        details = {"condition": str(branch.when)} if branch.when else {}
        with within(f"condition {details.get('condition')!r}"):
            matches = branch.when is None or _holds(branch.when, values)
        if matches:
            node.emit("router_branch", chosen_target=branch.goto, **details)
            node.goto = branch.goto
            return {"decision": values["decision"]} if "decision" in values else {}
    raise Failure('no branch matched. Add a last one with "default": true')


async def _decide(node: NodeRun, config: Decision, values: Object) -> str:
    system = (
        'Answer with nothing but a JSON object of the form {"decision": CHOICE}, '
        f"where CHOICE is one of {compact_json(config.choices)}."
    )
    request = ModelRequest(config.model, system, [user_turn(config.prompt.render(values), values)])
    request.response_schema = {
        "type": "object",
        "properties": {"decision": {"type": "string", "enum": config.choices}},
        "required": ["decision"],
    }
    reply = await call_model(node, request)
    decision = (find_object(reply.text) or {}).get("decision")
    if not isinstance(decision, str):
        raise Failure(f"the model's answer holds no decision: {reply.text[:200]!r}")
    if decision not in config.choices:
        raise Failure(f"the decision {decision!r} is not among the choices {config.choices}")
    node.emit("router_llm_decision", model=config.model.name, chosen_target=decision)
    return decision


def _holds(when: Condition, values: Object) -> bool:
    op, wanted = when.op, when.value
    actual: Any = values.get(when.field)
    if when.problem:
        raise Failure(f"the value {when.problem}")
    if op == "exists":
        return actual is not None
    if when.field not in values and not (op in ("eq", "ne") and wanted is None):
        raise Failure(f"the field is not one of the node's inputs.{nearest(when.field, values)}")

    if op in ("eq", "ne"):
        return equal(actual, wanted) == (op == "eq")
    if op == "in":
        return any(equal(actual, item) for item in wanted or [])
    if op == "contains":
        if isinstance(actual, list):
            return any(equal(item, wanted) for item in actual)
        if not (isinstance(actual, str) and isinstance(wanted, str)):
            raise Failure(f"{kind_of(actual)} cannot contain {kind_of(wanted)}")
        return wanted in actual

    wanted = 0 if wanted is None else wanted
    if op.startswith("length_"):
        if not isinstance(actual, str | list):
            raise Failure(f"the field must be an array or a string, not {kind_of(actual)}")
        actual, wanted = len(actual), int(wanted)
    elif not is_number(actual):
        raise Failure(f"the field must be a number, not {kind_of(actual)}")
    return bool(_COMPARISONS[op.removeprefix("length_")](actual, wanted))
