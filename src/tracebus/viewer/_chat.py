"""The conversation in a recorded value, which the page draws without knowing any provider."""

from collections.abc import Container, Iterator
from typing import Any

import msgspec

from tracebus import models
from tracebus.store import Step

Json = dict[str, Any]
_Path = tuple[str | int, ...]

# The page has the value too, so a longer text is sent as its path in the value and not again.
_LONGEST_REPEATED_TEXT = 200
_DRAWN_FIELDS = ("role", "content", "parts", "tool_calls", "function_call")


def chat_in_step(step: Step, field: str, value: Any) -> Json | None:
    """``messages``, and as ``rest`` the keys of *value* that are to be shown beside them."""
    if field == "metadata":
        return None
    may_call_model = step.phase == "reason" or step.model is not None
    if field == "output" and may_call_model:
        choices = models.read_output(value, step.metadata).choices
        said = [choice for choice in choices if any(map(_is_worth_reading, choice.parts))]
        others = value.keys() - {"text", "tool_calls"} if isinstance(value, dict) else ()
        return _chat(said, value, others)
    given = models.read_input(value, is_model_call=may_call_model)
    return _chat(given.messages, value, given.settings)


def chat_in_memory(memory: Any) -> Json | None:
    if not _is_history(memory):
        return None
    return _chat(models.read_input({"messages": memory}).messages, memory, ())


def chat_of_item(item: Any) -> Json | None:
    """For one item of a history, whose paths start at a list of it alone."""
    return _chat(models.read_input({"messages": [item]}).messages or _unknown(item), [item], ())


def _unknown(item: Any) -> list[models.ChatMessage]:
    return [models.ChatMessage("user", [models.OtherPart(item)])]


def _is_history(value: Any) -> bool:
    """Beside its messages, it may have typed items of kinds that we do not know."""
    if not isinstance(value, list):
        return False
    others = [item for item in value if not models.is_conversation([item])]
    return len(others) < len(value) and all(isinstance(o, dict) and "type" in o for o in others)


def _is_worth_reading(part: models.Part) -> bool:
    """A reply of nothing but unknown parts, such as embeddings, reads better as JSON."""
    return not isinstance(part, models.OtherPart)


def _chat(messages: list[models.ChatMessage], value: Any, rest: Container[str]) -> Json | None:
    if not messages:
        return None
    paths = dict(_long_texts(value, ()))
    described = msgspec.to_builtins(messages)
    for message, item in zip(reversed(described), reversed(_items_in(value)), strict=False):
        if extra := _other_fields(item, message):
            message["extra"] = extra
    for message in described:
        for part in message["parts"]:
            long = [key for key, each in part.items() if isinstance(each, str) and each in paths]
            if long:
                part["paths"] = {key: paths[part.pop(key)] for key in long}
    keys = [key for key in value if key in rest] if isinstance(value, dict) else []
    return {"messages": described, "rest": keys}


def _items_in(value: Any) -> list[Any]:
    """The recorded messages, which are the last of those that are shown."""
    lists = value.values() if isinstance(value, dict) else [value]
    return next(filter(models.is_conversation, lists), [])


def _other_fields(item: Any, message: Json) -> Json:
    """A user's record may have a role and a content, and still be more than a message."""
    if not (isinstance(item, dict) and item.keys() & {"role", "content"}):
        return {}
    shown = [message["role"], message.get("name"), None if "role" in item else item.get("type")]
    shown += [part.get(key) for part in message["parts"] for key in ("id", "name", "text")]
    return {
        key: field
        for key, field in item.items()
        if key not in _DRAWN_FIELDS and field not in (None, [], {}, "message", *shown)
    }


def _long_texts(value: Any, path: _Path) -> Iterator[tuple[str, _Path]]:
    if isinstance(value, str):
        if len(value) > _LONGEST_REPEATED_TEXT:
            yield value, path
    elif isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _long_texts(member, (*path, key))
