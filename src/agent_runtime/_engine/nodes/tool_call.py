from ..._bundle.expressions import Template
from ..._bundle.model import ToolCall
from ..._failure import Failure, within
from ..._values import Object
from ..calls import call_tool
from ..node_run import NodeRun


async def run_tool_call(node: NodeRun, config: ToolCall) -> Object:
    values = await node.bind()
    args = {
        name: arg.render(values) if isinstance(arg, Template) else arg
        for name, arg in config.args.items()
    }
    if config.tool not in node.run.tools.refs:  # A hosted tool passes the checks before the run.
        raise Failure(f"tool {config.tool!r} is not registered")
    with within(f"tool {config.tool!r}"):
        return await call_tool(node, config.tool, args)
