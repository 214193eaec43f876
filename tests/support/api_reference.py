"""Makes docs/api.md from the docstrings. Run this file after changing one."""

import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "api.md"
MODULES = (
    "tracebus",
    "tracebus.sinks",
    "tracebus.testing",
    "agent_runtime",
    "ecp",
    "ecp.adaptors",
    "ecp.testing",
)
OPENING = """\
# API reference

Every public name, with its docstring. `python tests/support/api_reference.py` writes this page.
`acp` has the recording and replay functions of `tracebus` under the same names.
"""


class _Written(str):
    """A default value, as a signature should show it."""

    __repr__ = str.__str__


def signature_of(thing):
    """Without annotations, whose spelling differs between versions of Python."""
    try:
        signature = inspect.signature(thing)
    except (TypeError, ValueError):
        return ""
    parameters = []
    for parameter in signature.parameters.values():
        default = parameter.default
        if default is not parameter.empty and not isinstance(
            default, str | int | float | tuple | None
        ):
            default = _Written(default.__name__ if inspect.isclass(default) else "...")
        if parameter.name not in ("self", "cls"):
            parameters.append(parameter.replace(default=default, annotation=parameter.empty))
    return str(inspect.Signature(parameters))


def text_of(thing):
    text = inspect.getdoc(thing) or ""
    return re.sub(r":\w+:`~?", "`", text).replace("``", "`").replace("::\n", ":\n")


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in MODULES


def members_of(kind):
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        found |= {name: member for name, member in vars(base).items() if name[0] != "_"}
    for name, member in found.items():
        if (
            inspect.isroutine(member)
            and is_ours(getattr(kind, name))
            and callable(getattr(kind, name))
        ):
            member = getattr(kind, name)
            waits = "await " if inspect.iscoroutinefunction(member) else ""
            yield f"{waits}{name}{signature_of(member)}", text_of(member)
        elif isinstance(member, property) or type(member).__name__ == "cached_property":
            yield name, text_of(member)


def sections():
    yield OPENING
    for module in map(importlib.import_module, MODULES):
        yield f"## `{module.__name__}`\n"
        for name in sorted(module.__all__, key=str.lower):
            thing = getattr(module, name)
            if not callable(thing):
                continue
            yield f"### `{module.__name__}.{name}`\n"
            if signature := signature_of(thing):
                yield f"`{name}{signature}`\n"
            yield text_of(thing) + "\n"
            members = list(members_of(thing)) if inspect.isclass(thing) else []
            lines = [
                f"- `{head}`" + (f": {' '.join(text.split())}" if text else "")
                for head, text in members
            ]
            if lines:
                yield "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text("\n".join(sections()), encoding="utf-8")
