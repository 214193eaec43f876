"""Reading a reply's fields by dotted path, from objects or dicts. Nothing here raises."""

from typing import Any

from tracebus.events import Usage


def value_at(value: Any, path: str) -> Any:
    try:
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    except Exception:
        return None
    return value


def text_at(value: Any, path: str) -> str:
    found = value_at(value, path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, path: str) -> list[Any]:
    found = value_at(value, path)
    return found if isinstance(found, list) else []


def count_at(value: Any, path: str) -> int:
    found = value_at(value, path)
    return found if type(found) is int else 0


def usage_at(value: Any, path: str, counts: tuple[str, ...]) -> Usage | None:
    """*counts* are a format's paths to the fields of ``Usage``, in their order."""
    found = value_at(value, path)
    return None if found is None else Usage(*(count_at(found, count) for count in counts))
