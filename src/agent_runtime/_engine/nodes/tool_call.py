from ..._bundle.expressions import Template
from ..._bundle.model import ToolCall
from ..._failure import Failure
from ..._values import Object
from ..calls import call_tool
from ..step import NodeRun


async def run_tool_call(step: NodeRun, config: ToolCall) -> Object:
    values = await step.bind()
    args = {
        name: arg.render(values) if isinstance(arg, Template) else arg
        for name, arg in config.args.items()
    }
    if config.tool not in step.run.tools.refs:  # A hosted tool passes the checks before the run.
        raise Failure(f"tool {config.tool!r} is not registered")
    try:
        return await call_tool(step, config.tool, args)
    except Failure as failure:
        failure.within(f"tool {config.tool!r}")
        raise
