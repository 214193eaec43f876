"""Describing a function's call: which function it is, and its arguments by parameter name."""

import functools
import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from msgspec.structs import replace

from tracebus.recorder._call import Call, StepOptions
from tracebus.store import CallKind
from tracebus.values import class_name, module_name

# What frameworks hand to a tool besides its arguments: each package, and its class for that.
_CONTEXT_CLASSES = {
    ("agents", "RunContextWrapper"),
    ("google", "ReadonlyContext"),
    ("langgraph", "ToolRuntime"),
    ("mcp", "Context"),
    ("pydantic_ai", "RunContext"),
    ("workflows", "Context"),
}
_CONTEXT_WORDS = ("ctx", "context", "runtime")

# The functions whose calls can be intercepted: by identity, each one's name and Python module.
_decorated: dict[str, tuple[str, str]] = {}


def decorated_identities(name: str | None = None) -> set[str]:
    """Those of the decorated functions that this process has loaded, or that have one *name*."""
    return {
        identity
        for identity, (its_name, module) in _decorated.copy().items()
        if name in (None, its_name) and module in sys.modules
    }


class CallDescriber:
    """Makes a :class:`Call` of a function's arguments, much faster than ``Signature.bind``.

    It accepts arguments that the function will refuse, so that the function raises its own error.
    """

    def __init__(
        self,
        function: Callable[..., object],
        kind: CallKind | None,
        name: str | None,
        options: StepOptions,
    ) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
            takes_keywords = any(p.kind is Parameter.VAR_KEYWORD for p in parameters)
        except (TypeError, ValueError):  # Some built-in functions have no signature.
            parameters, takes_keywords = [], True

        def named(*kinds: object) -> list[str]:
            return [parameter.name for parameter in parameters if parameter.kind in kinds]

        self._positional = named(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        self._by_keyword = set(named(Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY))
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._possible_contexts = [
            parameter.name
            for parameter in parameters
            if any(
                word in f"{parameter.name} {parameter.annotation}".lower()
                for word in _CONTEXT_WORDS
            )
        ]
        self._rest, self._keywords = "*args", "**kwargs"
        for parameter in named(Parameter.VAR_POSITIONAL):
            self._rest, self._defaults[parameter] = parameter, []
        for parameter in named(Parameter.VAR_KEYWORD):
            self._keywords, self._defaults[parameter] = parameter, {}

        defined: Any = function.func if isinstance(function, functools.partial) else function
        self._function_name = getattr(defined, "__name__", type(defined).__name__)
        if not isinstance(getattr(defined, "__qualname__", None), str):  # A callable object.
            defined = type(defined)
        self._kind = kind
        self.name = name or self._function_name
        self._options = replace(options, keywords=self._keywords if takes_keywords else None)
        enclosing = defined.__qualname__.rpartition(".")[0]
        self._in_class = bool(enclosing) and not enclosing.endswith("<locals>")

        module = str(getattr(defined, "__module__", None) or "builtins")
        self._identity = f"{module_name(module)}:{defined.__qualname__}"
        self._receiver = next((n for n in self._positional[:1] if n in ("self", "cls")), None)
        if inspect.ismethod(defined):
            self._identity, self._receiver = self._method_identity(defined.__self__), None
        if kind:
            _decorated[self._identity] = self.name, module

    def describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        values = dict(zip(self._positional, args))  # noqa: B905 (a keyword makes zip slow)
        if len(args) > len(self._positional):
            values[self._rest] = list(args[len(self._positional) :])
        for name, value in kwargs.items():
            if name in self._by_keyword and name not in values:
                values[name] = value
            else:
                values.setdefault(self._keywords, {})[name] = value
        for name, value in self._defaults.items():
            if name not in values:
                values[name] = value
        identity = self._identity
        if self._receiver in values and self._is_receiver(values[self._receiver]):
            # A method's object is not stored, since it holds clients and keys.
            identity = self._method_identity(values.pop(self._receiver))
        call = Call(self._kind, self.name, values, identity if self._kind else None, self._options)
        for name in self._possible_contexts:
            if _is_frameworks_context(values.get(name)):  # It holds clients, keys and fresh ids.
                del values[name]
                call.left_out += (name,)
        return call

    def _is_receiver(self, first: object) -> bool:
        """Whether the argument named ``self`` or ``cls`` is a method's object, and not data."""
        kind = _class_of(first)
        if kind.__module__ == "builtins":
            return False
        if self._in_class and (self._receiver == "self" or kind is first):
            return True
        return any(self._function_name in vars(base) for base in kind.__mro__)

    def _method_identity(self, receiver: object) -> str:
        """By the object's own class, since several may inherit one method."""
        return f"{class_name(_class_of(receiver))}.{self._function_name}"


def _is_frameworks_context(value: object) -> bool:
    classes = (
        (str(kind.__module__).partition(".")[0], kind.__name__) for kind in type(value).__mro__
    )
    return not _CONTEXT_CLASSES.isdisjoint(classes)


def _class_of(receiver: Any) -> type:
    return receiver if issubclass(type(receiver), type) else type(receiver)
