"""Walking a flow from step to step."""

from .._failure import Failure
from .._values import Object
from .scope import FlowScope
from .step import NodeRun


def following(step: NodeRun, visited: set[str]) -> str | None:
    """Name the step after *step*, or return None if the flow ends with it."""
    name = step.goto or step.scope.flow.successors.get(step.name)
    return None if name in visited else name


def flow_outputs(scope: FlowScope) -> Object:
    outputs = {}
    for name, paths in scope.flow.outputs.items():
        try:
            values = map(scope.resolve, paths)
            outputs[name] = next((value for value in values if value is not None), None)
        except Failure as failure:
            failure.within(f"output {name!r}")
            raise
    return outputs
