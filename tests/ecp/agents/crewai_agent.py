"""Needs OPENAI_BASE_URL and OPENAI_API_KEY of the scripted model server."""

import json
import os

import crewai
import crewai.tools
from calculator import ANSWER, multiply
from serving import serve

from ecp.adaptors.crewai import ECPCrewAIAdapter


def build(tool=multiply, model=None):
    model = model or crewai.LLM(model="openai/gpt-4o-mini", base_url=os.environ["OPENAI_BASE_URL"])
    tools = [crewai.tools.tool("multiply")(tool) if callable(tool) else tool]
    agent = crewai.Agent(role="Math", goal="Answer", backstory="Careful.", tools=tools, llm=model)
    task = crewai.Task(description="Solve: {input}", expected_output="A number", agent=agent)
    return crewai.Crew(agents=[agent], tasks=[task], cache=False, verbose=True)


class TextModel(crewai.BaseLLM):
    """Asks for each of *actions* in turn, a name and its arguments, and then answers."""

    actions: list

    def call(self, messages, *args, **options):
        if not self.actions:
            return f"Thought: Done.\nFinal Answer: {ANSWER}"
        name, arguments = self.actions.pop(0)
        return f"Thought: Go.\nAction: {name}\nAction Input: {json.dumps(arguments)}"

    def supports_function_calling(self):
        return False


def text_crew(tool, *actions):
    return build(tool, TextModel(model="scripted", actions=list(actions)))


if __name__ == "__main__":
    serve(ECPCrewAIAdapter(build()))
