"""Tools that note when they run, scripted requests for them, and readers of their steps."""

import dataclasses

from calculator import ANSWER

import tracebus
from tracebus.integrations import _hooks

ran = []


def steps_of(run, phase):
    steps = sorted(tracebus.load_run(run.path).steps(), key=lambda step: step.step_id)
    return [step for step in steps if (step.source, step.phase) == ("ecp", phase)]


def calls_of(run):
    return [(step.name, step.input, step.status, step.output) for step in steps_of(run, "tool")]


@dataclasses.dataclass
class Product:
    value: int


def plain_tool():
    def multiply(a: int, b: int) -> Product:
        """Multiply two numbers."""
        ran.append(a)
        return Product(a * b)

    return multiply


def wrapping(convert=int):
    @tracebus.tool(name="lookup")
    def lookup(a, b):
        ran.append("inner")
        return a * b

    def multiply(a: int, b: int):
        """Multiply two numbers."""
        ran.append("outer")
        return convert(lookup(a, b))

    return multiply


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    ran.append(a)
    return a * b


def divide(a: int, b: int) -> float:
    """Divide two numbers."""
    return a / b


def ask_in_turn(model_server, *rounds, name="multiply"):
    """Each round is the arguments of the calls in one reply."""
    replies = [
        {"tool_calls": [{"id": f"c{n}", "name": name, "args": a} for n, a in enumerate(calls)]}
        for calls in rounds
    ]
    model_server.play([*replies, {"text": ANSWER}])


def unhook(*libraries):
    for module in libraries:
        _hooks._installed.pop(module, _hooks.Patches()).undo()
