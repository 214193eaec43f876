"""The tools of a loop written by hand: the program's own functions that bear their names.

They are looked for when a request offers those names to the model, and so before they are called.
Only a name that has one definition is taken. A search goes through all functions of the process,
so it is repeated only when its result may have changed.
"""

import builtins
import gc
import inspect
import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from tracebus.concurrency import os_rlock
from tracebus.integrations._hooks import Patches, on_model_request
from tracebus.integrations._named_tools import named_tools, reference_to
from tracebus.integrations._ownership import is_ours, is_programs_own
from tracebus.integrations._structure import StructureStep, hooked_scope
from tracebus.integrations._trampolines import is_tool, make_tool, note_offer, restore_functions
from tracebus.models import WireFormat, offered_tools
from tracebus.recorder import tool_decoration

logger = logging.getLogger("tracebus")

_lock = os_rlock()
# For each name that need not be looked for again, the global variable that held its function.
_settled: dict[str, tuple[dict[str, Any], object] | None] = {}
_module_count = 0
_own_modules: set[str] = set()
# For each name that was offered, the MODULE:NAME of its definitions, if there are several.
_rivals: dict[str, list[str]] = {}


def install(patches: Patches) -> None:
    on_model_request.append(_look_at_request)
    patches.on_undo(lambda: on_model_request.remove(_look_at_request))
    for forget in (restore_functions, named_tools.clear, _settled.clear, _rivals.clear):
        patches.on_undo(forget)


def offered_names() -> dict[str, list[str]]:
    """Each tool that this process has offered to a model, with its rival definitions, if any."""
    return _rivals.copy()


def _look_at_request(wire_format: WireFormat, request: Any) -> None:
    scope = hooked_scope()
    if scope is None:
        return
    names = offered_tools(wire_format, request)
    if not (names or named_tools.still_to_find()):
        return
    note_offer(scope.recording, names)
    with _lock:
        _forget_outdated_searches()
        wanted = {*names, *named_tools.still_to_find()} - _settled.keys()
        if not wanted:
            return
        # A framework's nodes and callbacks are functions too, and may be named like its tools.
        parameters = set(_property_names(request)) if isinstance(scope, StructureStep) else None
        for name, functions in _functions_named(wanted).items():
            is_named = named_tools.claim(functions)
            if name in names:
                _take(name, [] if is_named else functions, parameters)
            if not any("<locals>" in each.__qualname__ for each in functions):
                home = functions[0].__globals__ if functions else None
                _settled[name] = None if home is None else (home, home.get(name))


def _forget_outdated_searches() -> None:
    global _module_count, _own_modules
    if len(sys.modules) != _module_count:
        _module_count, before = len(sys.modules), _own_modules
        _own_modules = set(filter(_is_own, sys.modules.copy()))
        if _own_modules != before:
            _settled.clear()
    for name, variable in list(_settled.items()):
        if variable and variable[0].get(name) is not variable[1]:  # A notebook's cell ran again.
            del _settled[name]


def _is_own(module: object) -> bool:
    return isinstance(module, str) and not is_ours(module) and is_programs_own(module)


def _functions_named(names: set[str]) -> dict[str, list[FunctionType]]:
    """None for a name that ``@tracebus.tool`` has taken."""
    # Every function refers to the built-ins. `gc.get_objects` would also hold on to the tuples
    # that other threads are still building, which makes those threads fail.
    objects = gc.get_referrers(vars(builtins))
    if gc.get_freeze_count():  # A server that forks hides its objects from that search.
        spaces = (getattr(sys.modules.get(module), "__dict__", {}) for module in _own_modules)
        objects += [space.get(name) for space in spaces for name in names]
    found: dict[str, dict[FunctionType, None]] = {name: {} for name in names}
    taken, decorated = set(), set()
    for each in objects:
        if type(each) is not FunctionType:
            continue
        name = each.__code__.co_name
        if name in names and _is_own(each.__globals__.get("__name__")):
            found[name][each] = None
        elif name == "recorded" and (decoration := tool_decoration(each)):
            taken.add(decoration[0])
            decorated.add(id(inspect.unwrap(each)))
    return {
        name: [each for each in functions if name not in taken and id(each) not in decorated]
        for name, functions in found.items()
    }


def _take(name: str, functions: list[FunctionType], parameters: set[str] | None) -> None:
    asking = set(_running_functions())
    functions = [
        each
        for each in functions
        # One that asks the model for a result in the shape of a tool is often named like it.
        if (is_tool(each) or id(each.__code__) not in asking)
        and not getattr(each, "__isabstractmethod__", False)
        and (parameters is None or _takes_only(each, parameters))
    ]
    definitions = sorted(set(map(reference_to, functions)))
    if len(definitions) <= 1:
        _rivals[name] = []
        for function in functions:
            make_tool(function, name, always=False)
        return
    if not _rivals.get(name) and parameters is None:  # A framework has its own hook.
        logger.warning(
            "tracebus cannot tell which function is the tool %r: %s. Unless a framework calls it, "
            "it has no step, and runs for real in a replay. Name it with --tool %s, or in "
            "instrument(tools=[...]).",
            *(name, " or ".join(definitions), definitions[0]),
        )
    _rivals[name] = definitions


def _running_functions() -> Iterator[int]:
    frame = inspect.currentframe()
    while frame:
        yield id(frame.f_code)
        frame = frame.f_back


def _takes_only(function: FunctionType, parameters: set[str]) -> bool:
    code = function.__code__
    required = code.co_varnames[: code.co_argcount - len(function.__defaults__ or ())]
    return parameters.issuperset(set(required) - {"self", "cls"})


def _property_names(request: Any) -> Iterator[str]:
    """Those of all schemas among a request's tools."""
    values = [request.get(key) for key in ("tools", "functions", "toolConfig")]
    for value in values:
        if isinstance(value, list):
            values += value
        elif isinstance(value, dict):
            values += value.values()
            with suppress(TypeError):
                yield from value.get("properties", ())
