"""A call's arguments by parameter name, several times faster than ``Signature.bind``."""

import inspect
from collections.abc import Callable
from typing import Any

_Parameter = inspect.Parameter


class ArgumentNamer:
    """Accepts calls that the function will refuse, so that the function raises its own error."""

    def __init__(self, function: Callable[..., object]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # Some built-in functions have no signature.
            parameters = []

        def named(*kinds: object) -> list[str]:
            return [parameter.name for parameter in parameters if parameter.kind in kinds]

        self._positional = named(_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
        self._keywords = set(named(_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY))
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._rest, self.options = "*args", "**kwargs"
        for name in named(_Parameter.VAR_POSITIONAL):
            self._rest, self._defaults[name] = name, []
        for name in named(_Parameter.VAR_KEYWORD):
            self.options, self._defaults[name] = name, {}
        # A method's object holds clients and keys.
        self._receiver = next((n for n in self._positional[:1] if n in ("self", "cls")), None)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        values = dict(zip(self._positional, args))  # noqa: B905 (a keyword makes zip slow)
        if len(args) > len(self._positional):
            values[self._rest] = list(args[len(self._positional) :])
        for name, value in kwargs.items():
            if name in self._keywords and name not in values:
                values[name] = value
            else:
                values.setdefault(self.options, {})[name] = value
        for name, value in self._defaults.items():
            if name not in values:
                values[name] = value
        if self._receiver:
            values.pop(self._receiver, None)
        return values
