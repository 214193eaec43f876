"""CrewAI, in the ways that its manual shows. The argument chooses one."""

import asyncio
import sys

from crewai import LLM, Agent, Crew, Task
from crewai.flow.flow import Flow, listen, start
from crewai.tools import BaseTool, tool
from side_effects import effect


class LookupOrder(BaseTool):
    name: str = "lookup_order"
    description: str = "Look an order up."

    def _run(self, order_id: str) -> str:
        effect(f"lookup_order {order_id}")
        return f"{order_id} costs 42.5"


@tool("charge")
def charge(order_id: str) -> str:
    """Charge an order's card."""
    effect(f"charge {order_id}")
    raise ValueError(f"the card of {order_id} has expired")


def crew_with(*tools, stream=False):
    llm = LLM(model="openai/gpt-4o-mini", max_retries=0, stream=stream)
    clerk = Agent(role="clerk", goal="Help.", backstory="Polite.", tools=list(tools), llm=llm)
    task = Task(description="{question}", expected_output="A sentence.", agent=clerk)
    return Crew(agents=[clerk], tasks=[task])


class Desk(Flow):
    @start()
    def receive(self):
        return "Find order A-17"

    @listen(receive)
    def answer(self, question):
        return crew_with(LookupOrder()).kickoff({"question": question}).raw


match sys.argv[1]:
    case "parallel":
        print(crew_with(LookupOrder(), charge).kickoff({"question": "PARALLEL Charge A-17"}))
    case "streamed":
        crew = crew_with(LookupOrder(), stream=True)
        print(asyncio.run(crew.akickoff({"question": "Find A-17"})))
    case "flow":
        print(Desk(suppress_flow_events=True).kickoff())
