from typing import Any

from ..._bundle.model import Loop, Map
from ..._concurrency import task_group
from ..._failure import Failure
from ..._values import Object, kind_of
from ..scope import FlowScope
from ..step import NodeRun


async def run_map(step: NodeRun, config: Map) -> Object:
    items = items_of(step, config)
    count, concurrent = len(items), config.concurrency > 1
    step.emit("map_start", item_count=count)
    outputs: list[Object | None] = [None] * count
    waiting = enumerate(items, 1)

    async def work() -> None:
        for index, item in waiting:
            scope = step.scope.private() if concurrent else step.scope
            outputs[index - 1] = await run_item(step, config, scope, index, item)
            step.emit("map_item_done", item_index=index, item_count=count)

    if concurrent:
        async with task_group() as group:
            for _ in range(int(min(config.concurrency, count))):
                group.start_soon(work)
    else:
        await work()
    return {"items": outputs}


def items_of(step: NodeRun, config: Map | Loop) -> list[Any]:
    try:
        items = step.scope.resolve(config.over)
        if not isinstance(items, list):
            raise Failure(f"{config.over.text!r} must be an array, not {kind_of(items)}")
    except Failure as failure:
        failure.within("over")
        raise
    return items


async def run_item(
    step: NodeRun, config: Map | Loop, scope: FlowScope, index: int, item: Any
) -> Object:
    try:
        child = NodeRun(step, scope.with_item(config.variable, item), config.do)
        return await child.execute(item_index=index)
    except Failure as failure:
        failure.within(f"item {index}")
        raise
