"""Finding a class that a trace names, among those that the program has loaded by itself."""

import sys
from collections.abc import Iterator
from typing import Any

from tracebus.values._contents import module_name


class NotFaithful(Exception):
    """A recorded value cannot be made again. The message says why."""


def find_class(name: str, base: type | tuple[type, ...] = object) -> Any:
    """Never imports, and runs no module's ``__getattr__``, which might."""
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        found = _search(module, qualname)
    if found is None:
        raise NotFaithful(
            f"its class {module}.{qualname} is not loaded. A replay imports nothing that a trace "
            "names, so import it yourself first"
        )
    if not issubclass(found, base):
        raise NotFaithful(f"{module}.{qualname} is no longer the kind of class that was recorded")
    return found


def _search(module: str, qualname: str) -> type | None:
    """For a class defined in a function, or in a script that is now imported, or the reverse."""
    named = [kind for kind in _all_classes() if _read(kind, "__qualname__") == qualname]
    homes = {kind: module_name(str(_read(kind, "__module__"))) for kind in named}
    if exact := [kind for kind in named if homes[kind] == module]:
        return exact[-1]  # A function makes its classes anew on each call.
    # A script's name lacks its package.
    moved = [k for k in named if homes[k].endswith(f".{module}") or module.endswith(f".{homes[k]}")]
    if module.startswith("tracebus."):  # Our own classes move between releases.
        moved = [kind for kind in named if homes[kind].startswith("tracebus.")]
    return moved[0] if len(moved) == 1 else None


def _read(kind: type, attribute: str) -> object:
    try:
        return type.__getattribute__(kind, attribute)
    except AttributeError:
        return None


def _all_classes() -> Iterator[type]:
    classes: list[type] = [object]
    seen = set()
    for kind in classes:
        yield kind
        subclasses: list[type] = type.__subclasses__(kind)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                classes.append(subclass)
