"""The nodes that run other nodes: map, loop, parallel and subflow."""

from typing import Any

from msgspec.structs import replace

from .._bundle.model import Loop, Map, Parallel, Subflow
from .._concurrency import task_group
from .._failure import Failure, within
from .._values import Object, kind_of
from .node_run import NodeRun
from .scope import FlowScope

MAX_SUBFLOW_DEPTH = 32


async def run_map(node: NodeRun, config: Map) -> Object:
    items = _items_of(node, config)
    count, concurrent = len(items), config.concurrency > 1
    node.emit("map_start", item_count=count)
    outputs: list[Object | None] = [None] * count
    waiting = enumerate(items, 1)

    async def work() -> None:
        for index, item in waiting:
            scope = node.scope.private() if concurrent else node.scope
            outputs[index - 1] = await _run_item(node, config, scope, index, item)
            node.emit("map_item_done", item_index=index, item_count=count)

    if concurrent:
        async with task_group() as group:
            for _ in range(int(min(config.concurrency, count))):
                group.start_soon(work)
    else:
        await work()
    return {"items": outputs}


def _items_of(node: NodeRun, config: Map | Loop) -> list[Any]:
    with within("over"):
        items = node.scope.resolve(config.over)
        if not isinstance(items, list):
            raise Failure(f"{config.over.text!r} must be an array, not {kind_of(items)}")
    return items


async def _run_item(
    node: NodeRun, config: Map | Loop, scope: FlowScope, index: int, item: Any
) -> Object:
    with within(f"item {index}"):
        scope = replace(scope, variables={**scope.variables, config.variable: item})
        return await NodeRun(node, scope, config.do).execute(item_index=index)


async def run_loop(node: NodeRun, config: Loop) -> Object:
    queue = _items_of(node, config).copy()
    node.emit("loop_start", item_count=len(queue))
    limit, first_length = config.max_iterations, len(queue)
    outputs = []
    for index, item in enumerate(queue, 1):
        if index > limit or first_length > limit:
            raise Failure(f"the queue has {len(queue)} items, more than max_iterations ({limit})")
        output = await _run_item(node, config, node.scope, index, item)
        outputs.append(output)
        node.emit("loop_item_done", item_index=index, item_count=len(queue))
        more = output.get(config.append_from) if config.append_from else None
        if more and isinstance(more, list):
            queue += more
            node.emit("loop_queue_extended", item_count=len(queue))
    return {config.accumulate: outputs}


async def run_parallel(node: NodeRun, config: Parallel) -> Object:
    node.emit("parallel_start", item_count=len(config.branches))
    outputs: Object = dict.fromkeys(config.branches)
    waiting = iter(config.branches.items())

    async def run_next_branch() -> None:
        branch, name = next(waiting)  # Trio starts tasks in a random order.
        with within(f"branch {branch!r}"):
            child = NodeRun(node, node.scope.private(), name)
            outputs[branch] = await child.execute(branch_name=branch)
        node.emit("parallel_branch_done", branch_name=branch)

    async with task_group() as group:
        for _ in config.branches:
            group.start_soon(run_next_branch)
    return outputs


async def run_subflow(node: NodeRun, config: Subflow) -> Object:
    depth = node.scope.subflow_depth + 1
    if depth > MAX_SUBFLOW_DEPTH:
        raise node.run.over_limit(
            f"subflows are nested beyond the depth limit of {MAX_SUBFLOW_DEPTH}"
        )
    flow = node.run.bundle.flows[config.flow]
    scope = FlowScope(flow, await node.bind(), subflow_depth=depth)
    node.emit("subflow_start", flow=flow.ref)
    visited: set[str] = set()
    frontier = [flow.entry]
    with within(f"subflow {flow.ref!r}"):
        while frontier:
            child = NodeRun(node, scope, frontier[0])
            await child.execute()
            frontier = child.visit(visited)
        outputs = scope.result()
    node.finish("subflow_done", flow=flow.ref)
    return outputs
