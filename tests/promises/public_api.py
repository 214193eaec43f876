"""Prints the public names, signatures, flags and routes, one to a line."""

import dataclasses
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import msgspec

MODULES = [
    "acp",
    "agent_runtime",
    "ecp",
    "ecp.adaptors",
    "ecp.decorators",
    "ecp.server",
    "ecp.testing",
    "ecp.testing.fixtures",
    "ecp.testing.replay",
    "tracebus",
    "tracebus.sinks",
    "tracebus.testing",
]
OURS = ("acp", "agent_runtime", "ecp", "tracebus")
# Users get these from a function, and never construct them.
HANDED_OUT = [
    "acp.Replay",
    "acp.Session",
    "acp.StepContext",
    "tracebus.BatchSink",
    "tracebus.Listener",
    "tracebus.Replay",
    "tracebus.Run",
    "tracebus.Session",
    "tracebus.Step",
    "tracebus.StepContext",
    "tracebus.Subscription",
    "tracebus.testing.Expectations",
]


def parameters(name, function):
    """A line each, so that a parameter added at the end leaves the others' lines as they are."""
    yield f"{name}()"
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(listed):
        place = (
            position if parameter.kind < parameter.VAR_POSITIONAL else parameter.kind.description
        )
        default = parameter.default
        simple = isinstance(default, str | int | float | tuple | None)
        shown = "" if default is parameter.empty else f"={default!r}" if simple else "=..."
        yield f"{name}({place}: {parameter.name}{shown})"


def members(name, kind):
    for base in kind.__mro__[1:-1]:
        if issubclass(base, BaseException):
            yield f"{name} is a {base.__name__}"
    if issubclass(kind, msgspec.Struct):
        yield from (f"{name}.{field}" for field in kind.__struct_fields__)
    elif dataclasses.is_dataclass(kind):
        yield from parameters(name, kind)
    for base in kind.__mro__:
        for member, value in vars(base).items() if base.__module__.startswith(OURS) else ():
            protocol = member in ("__enter__", "__aenter__", "__anext__", "__call__")
            constructs = member == "__init__" and name not in HANDED_OUT
            if not member.startswith("_") or protocol or constructs:
                function = inspect.isfunction(value) or isinstance(value, classmethod)
                if function and not protocol and not dataclasses.is_dataclass(kind):
                    yield from parameters(f"{name}.{member}", getattr(kind, member))
                elif member != "__init__":
                    yield f"{name}.{member}"


def names():
    for module in map(importlib.import_module, MODULES):
        for member in module.__all__:
            name, value = f"{module.__name__}.{member}", getattr(module, member)
            yield name
            if inspect.isfunction(value):
                yield from parameters(name, value)
            elif inspect.isclass(value):
                yield from members(name, value)


def flags():
    import typer.main

    from tracebus.cli._app import build_app

    for name, command in typer.main.get_command(build_app()).commands.items():
        for parameter in command.params:
            yield from (f"tracebus {name} {o}" for o in parameter.opts + parameter.secondary_opts)
    executable = Path(sys.executable).with_name("agent-runtime")
    usage = subprocess.check_output([executable, "run", "--help"], text=True)
    yield from (f"agent-runtime run {flag}" for flag in re.findall(r"^  (--[\w-]+)", usage, re.M))


def routes():
    """The viewer's JSON routes are its own, and ECP's path is a default of `serve_http`."""
    from tracebus.viewer.app import create_app

    app = create_app(Path("traces"))
    while not hasattr(app, "routes"):
        app = app._app
    yield from (f"view {r.path}" for r in app.routes if not r.path.startswith(("/api", "/static")))


if __name__ == "__main__":
    print("\n".join(sorted({*names(), *flags(), *routes()})))
