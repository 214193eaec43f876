"""Google's Agent Development Kit, in the ways that its manual shows. The argument chooses one."""

import asyncio
import sys

from google.adk import Workflow
from google.adk.agents import Agent, ParallelAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import InMemoryRunner
from google.adk.tools import BaseTool, ToolContext
from google.adk.tools.agent_tool import AgentTool
from google.genai import types
from side_effects import effect


def lookup_order(order_id: str, tool_context: ToolContext) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    tool_context.state["order"] = order_id
    tool_context.state["seen"].append(order_id)
    return {"order_id": order_id, "total": 42.5}


async def refund(order_id: str, tool_context: ToolContext) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    await tool_context.save_artifact("receipt.txt", types.Part.from_text(text="42.5 refunded"))
    tool_context.actions.skip_summarization = True
    return "refunded"


def charge(order_id: str) -> str:
    """Charge an order's card."""
    effect(f"charge {order_id}")
    raise ValueError(f"the card of {order_id} has expired")


class Archive(BaseTool):
    def _get_declaration(self):
        schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
        return types.FunctionDeclaration(name=self.name, parameters_json_schema=schema)

    async def run_async(self, *, args, tool_context):
        effect(f"archive {args['order_id']}")
        return {"archived": True}


def agent(name, *tools, **options):
    instruction = "The order in hand: {order?}"
    return Agent(
        name=name, model="gemini-2.5-flash", instruction=instruction, tools=list(tools), **options
    )


def converse(root, question, *, blocking=False, **options):
    runner, ids = InMemoryRunner(root, app_name="shop"), {"user_id": "one", "session_id": "first"}
    message = types.Content(role="user", parts=[types.Part(text=question)])

    async def listen():
        return [event async for event in runner.run_async(new_message=message, **ids, **options)]

    asyncio.run(runner.session_service.create_session(app_name="shop", state={"seen": []}, **ids))
    events = list(runner.run(new_message=message, **ids)) if blocking else asyncio.run(listen())
    print(sorted(event.author for event in events if event.is_final_response()))
    print(asyncio.run(runner.session_service.get_session(app_name="shop", **ids)).state)
    print(asyncio.run(runner.artifact_service.list_artifact_keys(app_name="shop", **ids)))


def greet(node_input: str) -> str:
    return f"Look up {node_input}"


archive = Archive(name="archive", description="Archive an order.")
match sys.argv[1]:
    case "transfer":
        alone = {"disallow_transfer_to_parent": True, "disallow_transfer_to_peers": True}
        root = agent("triage", lookup_order, sub_agents=[agent("billing", refund, **alone)])
        converse(root, "Refund A-17", run_config=RunConfig(streaming_mode=StreamingMode.SSE))
    case "parallel":
        clerks = [agent("finder", lookup_order, archive), agent("payer", refund)]
        converse(ParallelAgent(name="clerks", sub_agents=clerks), "PARALLEL Refund A-17")
    case "agent as tool":
        converse(agent("support", AgentTool(agent("finder", lookup_order))), "A-17", blocking=True)
    case "workflow":
        converse(Workflow(name="steps", edges=[("START", greet, agent("clerk", archive))]), "A-17")
    case "crash":
        converse(agent("support", charge), "Charge A-17")
