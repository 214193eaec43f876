"""Making a function a tool in place, so that references to it in a dispatch table are covered too.

The function keeps its identity, signature, kind and source. Only its ``__code__`` is exchanged, for
a *trampoline*: code with the same parameters, which hands the original code to :func:`enter`.

- A trampoline holds nothing but code and text. Closures can share one, and cloudpickle can send it
  to another process.
- A function that the user has named is always a tool. One that only bears a tool's name is a tool
  while a run that has offered that name is open, so that no run depends on those before it.
"""

import ast
import inspect
import os
from collections.abc import Callable
from functools import partial
from traceback import FrameSummary
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from tracebus.concurrency import os_rlock
from tracebus.integrations._hooks import is_instrumented
from tracebus.integrations._state import LentState
from tracebus.integrations._structure import hooked_scope
from tracebus.integrations._tool_hooks import Function, HookedCall
from tracebus.recorder import CallDescriber, Recording, StepOptions, perform

_ORIGINAL = "tracebus: the original code"
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BODIES = {
    0: "return {call}",
    inspect.CO_COROUTINE: "return await {call}",
    inspect.CO_GENERATOR: "return (yield from {call})",
    inspect.CO_ASYNC_GENERATOR: """
        _tracebus_items = {call}
        try:
            async for _tracebus_item in _tracebus_items:
                yield _tracebus_item
        finally:
            await _tracebus_items.aclose()""",
}

_lock = os_rlock()
_original_codes: WeakKeyDictionary[FunctionType, CodeType] = WeakKeyDictionary()
_always: WeakSet[FunctionType] = WeakSet()
_offered: WeakKeyDictionary[Recording, set[str]] = WeakKeyDictionary()


def note_offer(recording: Recording, names: list[str]) -> None:
    with _lock:
        _offered.setdefault(recording, set()).update(names)


def _is_on_offer(name: str) -> bool:
    """Any open run counts, since a pool's thread or process may not know the run that asked."""
    with _lock:
        return any(name in names and not run.stopped for run, names in _offered.items())


def is_tool(function: FunctionType) -> bool:
    return function in _original_codes


def is_always_tool(function: FunctionType) -> bool:
    return function in _always


def make_tool(function: FunctionType, name: str, *, always: bool) -> None:
    with _lock:
        if function in (_always if always else _original_codes):
            return
        original = _original_codes.setdefault(function, function.__code__)
        function.__code__ = _trampoline(original, name, always)
        if always:
            _always.add(function)


def restore_functions() -> None:
    with _lock:
        for function, code in list(_original_codes.items()):
            function.__code__ = code
        _original_codes.clear()
        _always.clear()


def _trampoline(original: CodeType, name: str, always: bool) -> CodeType:
    parameters, arguments = _parameters_of(original)
    cells = original.co_freevars
    # The lambda gives `enter` the function's globals and cells, and makes their number match.
    call = (
        f"__import__({__name__!r}, fromlist=['enter']).enter({_ORIGINAL!r}, {name!r}, {always}, "
        f"lambda: [{', '.join(cells)}])({arguments})"
    )
    kind = original.co_flags & sum(_BODIES)
    keyword = "def" if kind in (0, inspect.CO_GENERATOR) else "async def"
    tree = ast.parse(
        f"def enclosing({', '.join(cells)}):\n"
        f"    {keyword} trampoline({parameters}):\n"
        f"        {_BODIES[kind].format(call=call)}"
    )
    for node in ast.walk(tree):  # A traceback then points at the function's first line.
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    code = _inner_code(_inner_code(compile(tree, original.co_filename, "exec")))
    return code.replace(
        co_consts=tuple(original if each == _ORIGINAL else each for each in code.co_consts),
        co_name=original.co_name,
        co_qualname=original.co_qualname,
        co_firstlineno=original.co_firstlineno,
    )


def is_our_frame(frame: FrameSummary) -> bool:
    """A trampoline claims to be in the user's file, but on no part of a line."""
    is_trampoline = (frame.colno, frame.end_colno, frame.end_lineno) == (0, 0, frame.lineno)
    return is_trampoline or frame.filename.startswith(_OUR_FOLDER)


def _inner_code(code: CodeType) -> CodeType:
    return next(each for each in code.co_consts if isinstance(each, CodeType))


def _parameters_of(code: CodeType) -> tuple[str, str]:
    """The source of its parameters, and of the arguments that pass them all on."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword_only = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    keywords = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    arguments = [*positional, *rest, *(f"{each}={each}" for each in keyword_only), *keywords]
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    star = rest or (["*"] if keyword_only else [])
    return ", ".join([*positional, *star, *keyword_only, *keywords]), ", ".join(arguments)


def enter(code: CodeType, name: str, always: bool, neighbour: Any) -> Function:
    """What a trampoline is to call. *neighbour* is a function that was defined inside it."""
    cells = dict(zip(neighbour.__code__.co_freevars, neighbour.__closure__ or (), strict=True))
    closure = tuple(cells[each] for each in code.co_freevars)
    function = FunctionType(code, neighbour.__globals__, closure=closure)
    if is_instrumented() and (always or _is_on_offer(name)):
        return partial(call_as_tool, function, name)
    return function


def call_as_tool(function: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    call = CallDescriber(function, "tool", name, StepOptions()).describe(args, kwargs)
    scope = hooked_scope()
    if scope is None:  # This warns of a thread that has missed its session.
        return perform(call, partial(function, *args, **kwargs))
    extra = call.request.pop(call.options.keywords, {})
    hooked = HookedCall(scope, name, extra | call.request, identity=call.identity)
    code = getattr(function, "__code__", None)
    if code and args and code.co_varnames[:1] == ("self",):
        unused = _attributes_not_used(code, args[0])
        hooked.effects.lent = [LentState("self", args[0], ignored=unused)]
    return hooked.body(function)(*args, **kwargs)


def _attributes_not_used(method: CodeType, instance: object) -> tuple[str, ...]:
    """The loop may change those meanwhile, as it does its messages, and will again in a replay."""
    codes = [method]
    used: set[str] = set()
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
        for name in set(code.co_names) - used:
            used.add(name)
            helper = inspect.getattr_static(type(instance), name, None)
            if isinstance(helper, FunctionType):
                codes.append(helper.__code__)
    return tuple(getattr(instance, "__dict__", {}).keys() - used)
