import crewai_agent
from calculator import multiply
from langchain.agents import create_agent
from langchain_agent import ScriptedModel
from langchain_core.runnables import RunnableLambda

model, crew = ScriptedModel(), crewai_agent.build()
graph = create_agent(model, tools=[multiply])
