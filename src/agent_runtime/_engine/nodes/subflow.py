from ..._bundle.model import Subflow
from ..._failure import Failure
from ..._values import Object
from ..flow import flow_outputs, following
from ..scope import FlowScope
from ..step import NodeRun

MAX_SUBFLOW_DEPTH = 32


async def run_subflow(step: NodeRun, config: Subflow) -> Object:
    depth = step.scope.subflow_depth + 1
    if depth > MAX_SUBFLOW_DEPTH:
        raise step.run.over_limit(
            f"subflows are nested beyond the depth limit of {MAX_SUBFLOW_DEPTH}"
        )
    flow = step.run.bundle.flows[config.flow]
    scope = FlowScope(flow, await step.bind(), {}, {}, depth)
    step.emit("subflow_start", flow=flow.ref)
    visited: set[str] = set()
    name: str | None = flow.entry
    try:
        while name is not None:
            child = NodeRun(step, scope, name)
            await child.execute()
            visited.add(name)
            name = following(child, visited)
        outputs = flow_outputs(scope)
    except Failure as failure:
        failure.within(f"subflow {flow.ref!r}")
        raise
    step.finish("subflow_done", flow=flow.ref)
    return outputs
