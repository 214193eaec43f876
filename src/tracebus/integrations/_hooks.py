"""Which libraries are hooked, and the patches that hook them.

- A library's file has a function ``install(patches)``. It runs once, after the program has imported
  the library, and raises if the library is not as it expects. We then warn, and stand aside.
- A patch can be in place while nothing is instrumented: one client or one ECP adaptor may have
  asked for it, or another library may have patched over it. So each patch checks that it is
  wanted, and otherwise passes the call on untouched.
"""

import functools
import logging
from collections.abc import Callable
from importlib import import_module
from typing import Any

from tracebus.integrations._imports import stop_waiting, when_imported
from tracebus.recorder import mark_runs_instrumented

# For each library, the module whose import completes what we patch, and our file for it.
LIBRARIES: dict[str, str] = {
    "builtins": "_input",
    "sys": "_hand_written",  # Every program has functions of its own.
    "agents.run": "_openai_agents",
    "dspy": "_dspy",
    "dspy.predict.react": "_dspy",
    "dspy._vendor.lm15.transports": "_dspy_transport",
    "google.adk.runners": "_google_adk",
    "google.genai._extra_utils": "_google_genai",
    "mcp": "_mcp",
    "smolagents": "_smolagents",
    "http.client": "_http._httplib",
    "urllib.request": "_http._urllib",
    "urllib3": "_http._urllib3",
    "httpx": "_http._httpx",
    "httpx2": "_http._httpx",
    "aiohttp": "_http._aiohttp",
    "openai._base_client": "_http._stainless",
    "anthropic._base_client": "_http._stainless",
    "groq._base_client": "_http._stainless",
    "botocore.endpoint": "_http._botocore",
    "google.genai._api_client": "_http._genai",
    "crewai": "_crewai",
    "langchain_core": "_langchain",
    "langgraph.pregel": "_langgraph",
    "llama_index.core": "_llama_index",
    "pydantic_ai": "_pydantic_ai",
    "workflows.workflow": "_llama_workflows",
}

# Each is called with the wire format and the request, just before a model call is performed.
on_model_request: list[Callable[[Any, Any], None]] = []

logger = logging.getLogger("tracebus")

_ABSENT = object()


class Patches:
    """The changes that were made to one library. *module* is its key in ``LIBRARIES``."""

    def __init__(self, module: str = "") -> None:
        self.module = module
        self._undoing: list[Callable[[], object]] = []

    def wrap(self, owner: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
        """Replace a function of a class or module by ``make(function)``."""
        function = getattr(owner, name)
        self.set(owner, name, functools.wraps(function)(make(function)))

    def set(self, owner: Any, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return  # Another library has patched over it, and still calls it.
            if before is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

        setattr(owner, name, value)
        self.on_undo(restore)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undoing.append(action)

    def undo(self) -> None:
        while self._undoing:
            self._undoing.pop()()


_installed: dict[str, Patches] = {}
# The libraries that were hooked for one client or adaptor, and so outlast `unhook_all`.
_kept: set[str] = set()
_instrumented = False


def is_instrumented() -> bool:
    """Whether ``instrument()`` is in force for the whole process."""
    return _instrumented


def hook_all() -> None:
    global _instrumented
    _instrumented = True
    mark_runs_instrumented(True)
    for module in LIBRARIES:
        when_imported(module, functools.partial(_install, module))


def unhook_all() -> None:
    global _instrumented
    _instrumented = False
    mark_runs_instrumented(False)
    stop_waiting()
    for module in _installed.keys() - _kept:
        _installed.pop(module).undo()
    for module in _kept.copy():
        hook_library(module)


def hook_library(module: str) -> None:
    """Patch one of ``LIBRARIES`` for good, without instrumenting the process."""
    _kept.add(module)
    when_imported(module, functools.partial(_install, module))


def _install(module: str) -> None:
    if not (_instrumented or module in _kept):  # It was undone while the library was loading.
        return
    patches = Patches(module)
    if _installed.setdefault(module, patches) is not patches:
        return
    try:
        import_module(f"{__package__}.{LIBRARIES[module]}").install(patches)
    except Exception as error:
        patches.undo()
        library = ".".join(module.split(".")[: 2 if module.startswith("google.") else 1])
        warn_of_misfit(
            library, error, "its calls are not recorded, and a replay cannot hold them back"
        )


def warn_of_misfit(library: str, error: Exception, consequence: str) -> None:
    logger.warning(
        "tracebus does not fit this version of %s (%r). The program runs as usual, but %s. "
        "Upgrade tracebus, or mark the tools with @tracebus.tool.",
        *(library, error, consequence),
    )
