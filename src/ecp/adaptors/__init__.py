"""Agents of other frameworks, and ``.agent`` bundles, as objects that ``ecp.serve`` takes."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "ECPCrewAIAdapter",
    "ECPFlowAdapter",
    "ECPLangChainAdapter",
    "ECPLlamaIndexAdapter",
    "ECPPydanticAIAdapter",
]

_MODULES = {
    "ECPCrewAIAdapter": "crewai",
    "ECPFlowAdapter": "flow",
    "ECPLangChainAdapter": "langchain",
    "ECPLlamaIndexAdapter": "llama_index",
    "ECPPydanticAIAdapter": "pydantic_ai",
}

if TYPE_CHECKING:
    from ecp.adaptors.crewai import ECPCrewAIAdapter
    from ecp.adaptors.flow import ECPFlowAdapter
    from ecp.adaptors.langchain import ECPLangChainAdapter
    from ecp.adaptors.llama_index import ECPLlamaIndexAdapter
    from ecp.adaptors.pydantic_ai import ECPPydanticAIAdapter
else:
    # The LangChain module imports its framework, which the others' users should not wait for.
    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
