from ..._bundle.model import Parallel
from ..._concurrency import task_group
from ..._failure import Failure
from ..._values import Object
from ..step import NodeRun


async def run_parallel(step: NodeRun, config: Parallel) -> Object:
    step.emit("parallel_start", item_count=len(config.branches))
    outputs: Object = dict.fromkeys(config.branches)
    waiting = iter(config.branches.items())

    async def run_next_branch() -> None:
        branch, name = next(waiting)  # Trio starts tasks in a random order.
        try:
            child = NodeRun(step, step.scope.private(), name)
            outputs[branch] = await child.execute(branch_name=branch)
        except Failure as failure:
            failure.within(f"branch {branch!r}")
            raise
        step.emit("parallel_branch_done", branch_name=branch)

    async with task_group() as group:
        for _ in config.branches:
            group.start_soon(run_next_branch)
    return outputs
