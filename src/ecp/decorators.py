"""What an agent is made of: its name, its hooks and the result of a step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ecp._agent import mark_hook

__all__ = [
    "KNOWN_CAPABILITIES",
    "USAGE_FIELDS",
    "Result",
    "agent",
    "expose_state",
    "on_reset",
    "on_step",
]

USAGE_FIELDS = ("input_tokens", "output_tokens", "total_tokens")
KNOWN_CAPABILITIES = ("tool_calls", "evaluation_context", "usage", "reset", "multi_turn")

_TEXT_FIELDS = ("public_output", "evaluation_context", "private_thought", "logs")

_C = TypeVar("_C", bound=type)
_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass
class Result:
    """What a step answers. A field of the wrong type raises TypeError or ValueError at once.

    ``status`` is ``done`` or ``paused``. ``public_output`` is the answer, and
    ``evaluation_context`` (once ``private_thought``) is evidence for the evaluator alone.
    ``tool_calls`` holds dicts of ``name`` and ``arguments``, and ``usage`` the counts in
    ``USAGE_FIELDS``. Where those two are None, the server fills them in from the calls that it
    recorded.
    """

    status: str = "done"
    public_output: str | None = None
    evaluation_context: str | None = None
    private_thought: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    logs: str | None = None
    usage: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.status not in ("done", "paused"):
            raise ValueError(
                f"status must be 'done' or 'paused', not {self.status!r}. "
                "An answer goes in Result(public_output=...)."
            )
        for name in _TEXT_FIELDS:
            text = getattr(self, name)
            if text is not None and not isinstance(text, str):
                raise _wrong_type(name, "a string or None", text)
        if self.tool_calls is not None:
            _check_tool_calls(self.tool_calls)
        if self.usage is not None:
            _check_usage(self.usage)
        if self.evaluation_context is None:
            self.evaluation_context = self.private_thought
        elif self.private_thought is None:
            self.private_thought = self.evaluation_context


def _wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}.")


def _check_tool_calls(calls: object) -> None:
    if not isinstance(calls, list):
        raise _wrong_type("tool_calls", "a list or None", calls)
    for index, call in enumerate(calls):
        if not isinstance(call, dict):
            raise _wrong_type(f"tool_calls[{index}]", "a dict", call)
        name = call.get("name")
        if not name or not isinstance(name, str):
            raise ValueError(f"tool_calls[{index}].name must be a non-empty string, not {name!r}.")
        if "arguments" in call and not isinstance(call["arguments"], dict):
            raise _wrong_type(f"tool_calls[{index}].arguments", "a dict", call["arguments"])


def _check_usage(usage: object) -> None:
    if not isinstance(usage, dict):
        raise _wrong_type("usage", "a dict or None", usage)
    for name in USAGE_FIELDS:
        count = usage.get(name)
        if count is None:
            continue
        if isinstance(count, bool) or not isinstance(count, int):
            raise _wrong_type(f"usage.{name}", "an integer or None", count)
        if count < 0:
            raise ValueError(f"usage.{name} must not be negative, but is {count}.")


def agent(
    name: str = "AnonymousAgent", capabilities: Mapping[str, dict[str, Any]] | None = None
) -> Callable[[_C], _C]:
    """Name an agent class, and declare what it reports, as in ``{"tool_calls": {}}``."""
    if isinstance(name, type):
        raise TypeError(f'@agent needs its parentheses: write @agent(name="{name.__name__}").')
    if not isinstance(capabilities, Mapping | None):
        raise _wrong_type("capabilities", 'a dict such as {"tool_calls": {}}', capabilities)
    declared = dict(capabilities or {})
    for capability, options in declared.items():
        if not capability or not isinstance(capability, str):
            raise ValueError(f"capabilities needs non-empty strings as keys, not {capability!r}.")
        if not isinstance(options, dict):
            raise _wrong_type(f"capabilities[{capability!r}]", "a dict such as {}", options)

    def describe(cls: _C) -> _C:
        cls._ecp_meta = {"name": name, "capabilities": declared}  # type: ignore[attr-defined]
        return cls

    return describe


def on_step(func: _F) -> _F:
    """Mark the method, plain or async, that takes a step's input and returns its result."""
    mark_hook(func, "step")
    return func


def on_reset(func: _F) -> _F:
    """Mark the method, plain or async, that clears the agent's state."""
    mark_hook(func, "reset")
    return func


def expose_state(path: str) -> Callable[[_F], _F]:
    """Has no effect: protocol 1.0 has no method that reads state."""
    return lambda func: func
