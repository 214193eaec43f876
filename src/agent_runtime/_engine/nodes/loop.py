from ..._bundle.model import Loop
from ..._failure import Failure
from ..._values import Object
from ..step import NodeRun
from .map import items_of, run_item


async def run_loop(step: NodeRun, config: Loop) -> Object:
    queue = items_of(step, config).copy()
    step.emit("loop_start", item_count=len(queue))
    if len(queue) > config.max_iterations:
        raise _too_long(config, queue)
    outputs = []
    for index, item in enumerate(queue, 1):
        if index > config.max_iterations:
            raise _too_long(config, queue)
        output = await run_item(step, config, step.scope, index, item)
        outputs.append(output)
        step.emit("loop_item_done", item_index=index, item_count=len(queue))
        more = output.get(config.append_from) if config.append_from else None
        if more and isinstance(more, list):
            queue += more
            step.emit("loop_queue_extended", item_count=len(queue))
    return {config.accumulate: outputs}


def _too_long(config: Loop, queue: list[object]) -> Failure:
    return Failure(
        f"the queue has {len(queue)} items, more than max_iterations ({config.max_iterations})"
    )
