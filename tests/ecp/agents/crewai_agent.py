"""Needs OPENAI_BASE_URL and OPENAI_API_KEY of the scripted model server."""

import os

import crewai
import crewai.tools
from calculator import multiply
from serving import serve

from ecp.adaptors.crewai import ECPCrewAIAdapter


def build(tool=multiply, model=None):
    model = model or crewai.LLM(model="openai/gpt-4o-mini", base_url=os.environ["OPENAI_BASE_URL"])
    tools = [crewai.tools.tool("multiply")(tool) if callable(tool) else tool]
    agent = crewai.Agent(role="Math", goal="Answer", backstory="Careful.", tools=tools, llm=model)
    task = crewai.Task(description="Solve: {input}", expected_output="A number", agent=agent)
    return crewai.Crew(agents=[agent], tasks=[task], cache=False, verbose=True)


if __name__ == "__main__":
    serve(ECPCrewAIAdapter(build()))
