"""Reading the fields of a dict or of a client's object, without ever raising."""

import contextlib
import json
from collections.abc import Container, Mapping
from typing import Any


def value_at(value: Any, *path: str) -> Any:
    """Follow keys or attributes. None if one is missing or cannot be read."""
    try:
        for name in path:
            if type(value) is dict:
                value = value.get(name)
            elif value is None:
                break
            else:
                value = (
                    value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
                )
    except Exception:
        return None
    return value


# Reading one reply takes some seventy of these three, so the usual case saves a call.
def text_at(value: Any, name: str, *deeper: str) -> str:
    is_direct = type(value) is dict and not deeper
    found = value.get(name) if is_direct else value_at(value, name, *deeper)
    return found if isinstance(found, str) else ""


def list_at(value: Any, name: str, *deeper: str) -> list[Any]:
    is_direct = type(value) is dict and not deeper
    found = value.get(name) if is_direct else value_at(value, name, *deeper)
    return found if isinstance(found, list) else []


def count_at(value: Any, name: str, *deeper: str) -> int:
    is_direct = type(value) is dict and not deeper
    found = value.get(name) if is_direct else value_at(value, name, *deeper)
    return found if type(found) is int and found > 0 else 0


def amount_at(value: Any, *path: str) -> float:
    found = value_at(value, *path)
    return found if type(found) in (int, float) and 0 < found < 2**53 else 0


def first_at(value: Any, *names: str) -> Any:
    """The first of the members *names* that is there and not None."""
    for name in names:
        found = value_at(value, name)
        if found is not None:
            return found
    return None


def as_list(content: Any) -> list[Any]:
    """Content is one block or a list of them. Empty ones are left out."""
    blocks = content if isinstance(content, list) else [content]
    return [block for block in blocks if block is not None and block != ""]


def members_but(value: Any, left_out: Container[str]) -> dict[str, Any]:
    """The members that are set, other than those *left_out*."""
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return {key: each for key, each in members.items() if each is not None and key not in left_out}


def parsed(arguments: Any) -> Any:
    """Arguments travel as JSON text. A cut-off call, or a tool that takes prose, keeps its text."""
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(arguments) if arguments else None
    return arguments


def error_text(error: Any) -> str | None:
    """What the ``error`` member of a reply says, or None if it is empty."""
    if not error or not (isinstance(error, str | dict) or text_at(error, "message")):
        return None
    code, message = first_at(error, "code", "type", "status"), text_at(error, "message")
    return f"{code}: {message}" if code and message else message or str(error)
