"""smolagents, with its usual logging. The argument chooses the agent."""

import sys

from side_effects import effect
from smolagents import CodeAgent, OpenAIServerModel, Tool, ToolCallingAgent, tool

model = OpenAIServerModel(model_id="gpt-4o-mini", client_kwargs={"max_retries": 0})


class LookupOrder(Tool):
    name = "lookup_order"
    description = "Look an order up."
    inputs = {"order_id": {"type": "string", "description": "The order."}}  # noqa: RUF012
    output_type = "object"

    def setup(self):
        effect("lookup_order connects")
        self.is_initialized = True

    def forward(self, order_id):
        return {"order_id": order_id, "total": 42.5}


@tool
def refund(order_id: str) -> str:
    """Refund an order.

    Args:
        order_id: The order.
    """
    effect(f"refund {order_id}")
    return "refunded"


@tool
def charge(order_id: str) -> str:
    """Charge an order's card.

    Args:
        order_id: The order.
    """
    effect(f"charge {order_id}")
    raise ValueError(f"the card of {order_id} has expired")


CODE = """<code>
total = lookup_order('A-17')['total']
try:
    charge('A-17')
except ValueError as error:
    final_answer(f'{total}: {error}')
</code>
"""

match sys.argv[1]:
    case "code":
        agent = CodeAgent(tools=[LookupOrder(), charge], model=model, verbosity_level=-1)
        print(agent.run(f"SAY<<{CODE}>>"))
    case "parallel":
        agent = ToolCallingAgent([LookupOrder(), refund], model, verbosity_level=-1)
        print(agent.run("PARALLEL Refund order A-17"))
    case "managed":
        quiet = {"verbosity_level": -1, "stream_outputs": True}
        billing = ToolCallingAgent([refund], model, name="billing", description="Refunds.", **quiet)
        agent = ToolCallingAgent([], model, name="support", managed_agents=[billing], **quiet)
        *_, last = agent.run("Refund order A-17", stream=True)
        print(last.output)
    case "logged":
        print(ToolCallingAgent([LookupOrder(), refund], model).run("PARALLEL Refund order A-17"))
