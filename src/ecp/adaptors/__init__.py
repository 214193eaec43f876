"""Agents of other frameworks, and ``.agent`` bundles, as objects that ``ecp.serve`` takes."""

from importlib import import_module
from typing import TYPE_CHECKING

from ecp.adaptors.crewai import ECPCrewAIAdapter
from ecp.adaptors.flow import ECPFlowAdapter
from ecp.adaptors.llama_index import ECPLlamaIndexAdapter
from ecp.adaptors.pydantic_ai import ECPPydanticAIAdapter

__all__ = [
    "ECPCrewAIAdapter",
    "ECPFlowAdapter",
    "ECPLangChainAdapter",
    "ECPLlamaIndexAdapter",
    "ECPPydanticAIAdapter",
]

if TYPE_CHECKING:
    from ecp.adaptors.langchain import ECPLangChainAdapter
else:
    # The LangChain module imports its framework, which the others' users should not wait for.
    def __getattr__(name):
        if name != "ECPLangChainAdapter":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.langchain").ECPLangChainAdapter

    def __dir__():
        return sorted({*globals(), *__all__})
