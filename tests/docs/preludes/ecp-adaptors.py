import crewai_agent
from calculator import multiply
from langchain.agents import create_agent
from langchain_agent import ScriptedModel

model, crew = ScriptedModel(), crewai_agent.build()
