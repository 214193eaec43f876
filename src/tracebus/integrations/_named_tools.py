"""The functions that the user names, with ``--tool MODULE:NAME`` or ``instrument(tools=[...])``.

Nothing is imported for this. A function becomes a tool as soon as the program has defined it:

- in a module, when the module's import ends;
- in the main script, which is never imported, after the line that defines it;
- inside another function, at the next model request.
"""

import functools
import inspect
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable
from types import FrameType, FunctionType
from typing import Any

from tracebus.integrations._imports import when_imported
from tracebus.integrations._trampolines import call_as_tool, is_always_tool, make_tool
from tracebus.recorder import tool_decoration
from tracebus.values import module_name

_REFERENCE = re.compile(r"([\w./-]+?)(?:\.py)?:(\w+(?:\.\w+)*)")
_MAIN_NAMES = ("__main__", "__mp_main__")  # The second is the script in a spawned worker.

logger = logging.getLogger("tracebus")


def reference_to(function: FunctionType) -> str:
    """As ``--tool`` takes it."""
    module = module_name(function.__globals__["__name__"])
    return f"{module}:{function.__code__.co_qualname.replace('.<locals>', '')}"


class _Reference:
    def __init__(self, text: str) -> None:
        match = _REFERENCE.fullmatch(text.strip().replace(".<locals>", ""))
        if match is None:
            raise ValueError(f"A tool is named as MODULE:NAME, like billing:refund, not {text!r}.")
        self.text = text
        self.module = match[1].replace("/", ".").strip(".")
        self.path = match[2].split(".")
        self.is_local = False
        self.is_settled = False  # The function has been found, or the user has been told why not.

    def names_file(self, path: str) -> bool:
        """Whether this may mean the main script, if that is at *path*."""
        folder, file = os.path.split(path.removesuffix(".py"))
        stems = [file, os.path.basename(folder)] if file == "__main__" else [file]
        return self.module.rpartition(".")[2] in ("__main__", *stems)

    def names(self, function: FunctionType) -> bool:
        module, _, path = reference_to(function).partition(":")
        is_main = function.__globals__["__name__"] in _MAIN_NAMES
        in_module = self.names_file(function.__code__.co_filename) and is_main
        return path.split(".") == self.path and (in_module or module == self.module)

    def take_from(self, owner: Any) -> bool:
        """Make the function a tool, if the module *owner* has it by now."""
        for part in self.path[:-1]:
            owner = inspect.getattr_static(owner, part, None)
            if isinstance(owner, FunctionType) or isinstance(
                getattr(owner, "__wrapped__", None), FunctionType
            ):
                self.is_local = True
                return True
        name = self.path[-1]
        target = None if owner is None else inspect.getattr_static(owner, name, None)
        if target is None:
            return False
        self.is_settled = True
        if not _take(target, name) and not _replace(owner, name, target):
            self.complain(f"it is a {type(target).__name__}, and no function")
        return True

    def take_from_import(self) -> None:
        if not self.take_from(sys.modules[self.module]):
            self.complain(f"{self.module} defines no {'.'.join(self.path)}")

    def complain(self, why: str) -> None:
        self.is_settled = True
        logger.warning(
            "tracebus cannot hold back the tool %s: %s. Name a function or a method, as "
            "MODULE:NAME or MODULE:CLASS.NAME.",
            *(self.text, why),
        )


def _take(target: Any, name: str) -> bool:
    """Decorators are passed by, since their code is shared and takes no names of arguments."""
    target = getattr(target, "__func__", target)
    if tool_decoration(target):
        return True
    function = inspect.unwrap(target)
    if isinstance(function, FunctionType):
        make_tool(function, name, always=True)
    return isinstance(function, FunctionType)


def _replace(module: Any, name: str, target: Any) -> bool:
    """For a built-in function or a partial, which has no code to exchange."""
    is_function = inspect.isbuiltin(target) or isinstance(target, functools.partial)
    if not (is_function and inspect.ismodule(module)):
        return False
    replacement = functools.partial(call_as_tool, target, name)
    setattr(module, name, functools.update_wrapper(replacement, target))
    named_tools.undoing.append(functools.partial(setattr, module, name, target))
    return True


class _NamedTools:
    def __init__(self) -> None:
        self.undoing: list[Callable[[], None]] = []
        self._references: list[_Reference] = []
        self._in_script: list[_Reference] = []  # Those that wait for their line of the script.

    def add(self, tools: Iterable[str | Callable[..., Any]]) -> None:
        for tool in tools:
            if isinstance(tool, str):
                self._add_reference(_Reference(tool))
            elif not _take(tool, getattr(tool, "__name__", "")):
                raise TypeError(
                    f"A tool is a Python function or 'MODULE:NAME', not a {type(tool).__name__}."
                )

    def _add_reference(self, reference: _Reference) -> None:
        self._references.append(reference)
        when_imported(
            reference.module, functools.partial(self._take_from_import, reference), at_once=True
        )
        words = [*sys.argv[:1], *sys.orig_argv[1:]]  # After -m, a word is a module.
        paths = (word if word.endswith(".py") else word.replace(".", "/") for word in words)
        if "--multiprocessing-fork" in words or any(map(reference.names_file, paths)):
            self._in_script.append(reference)
            self._follow_script()

    def _take_from_import(self, reference: _Reference) -> None:
        if reference in self._references and reference.module != "__main__":
            reference.take_from_import()

    def _follow_script(self) -> None:
        """Trace the script's top level until it has defined them, unless a debugger has that."""
        if sys.gettrace() not in (None, self._on_call):
            return
        frame = inspect.currentframe()
        while frame:
            frame.f_trace = self._on_call(frame, "call", None)
            frame = frame.f_back
        sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") not in _MAIN_NAMES:
            return None
        is_script = frame.f_globals.get("__file__", "") == frame.f_code.co_filename
        return self._on_line if is_script or frame.f_back is None else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        script = sys.modules[frame.f_globals["__name__"]]
        for reference in self._in_script.copy():
            if not reference.names_file(frame.f_code.co_filename) or reference.take_from(script):
                self._in_script.remove(reference)
            elif event == "return":
                self._in_script.remove(reference)
                reference.complain(f"the script defines no {'.'.join(reference.path)}")
        if not self._in_script:
            self._stop_following()
            frame.f_trace = None
        return frame.f_trace

    def _stop_following(self) -> None:
        self._in_script.clear()
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def still_to_find(self) -> list[str]:
        """The names of those that a search has to find."""
        return [each.path[-1] for each in self._references if each.is_local or not each.is_settled]

    def claim(self, functions: list[FunctionType]) -> bool:
        """Make tools of those *functions* that the user has named. Says whether there are any."""
        pairs = [(ref, each) for ref in self._references for each in functions if ref.names(each)]
        for reference, function in pairs:
            reference.is_settled = True
            make_tool(function, reference.path[-1], always=True)
        return any(map(is_always_tool, functions))

    def settled(self) -> list[str]:
        return [each.text for each in self._references if each.is_settled]

    def clear(self) -> None:
        self._stop_following()
        self._references.clear()
        while self.undoing:
            self.undoing.pop()()


named_tools = _NamedTools()
