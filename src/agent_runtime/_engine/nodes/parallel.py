from ..._bundle.model import Parallel
from ..._concurrency import task_group
from ..._failure import Failure
from ..._values import Object
from ..step import Step


async def run_parallel(step: Step, config: Parallel) -> Object:
    step.emit("parallel_start", item_count=len(config.branches))
    outputs: Object = dict.fromkeys(config.branches)

    async def run_branch(branch: str, name: str) -> None:
        try:
            child = Step(step, step.scope.private(), name)
            outputs[branch] = await child.execute(branch_name=branch)
        except Failure as failure:
            failure.within(f"branch {branch!r}")
            raise
        step.emit("parallel_branch_done", branch_name=branch)

    async with task_group() as group:
        for branch, name in config.branches.items():
            group.start_soon(run_branch, branch, name)
    return outputs
