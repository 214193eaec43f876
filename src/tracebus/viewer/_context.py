"""What a model call was told that the one before it was not, and what it was no longer told."""

from collections import Counter
from collections.abc import Iterable
from itertools import compress, count
from typing import Any, NamedTuple

import msgspec

from tracebus import models, store
from tracebus.values import SharedItems, common_run, tree_json

_PREVIEW_CHARACTERS = 300
_MOST_DROPPED = 50
_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")


class Prompt(NamedTuple):
    """The JSON of each message, and that of a system prompt which stands apart from them."""

    step_id: int
    messages: list[bytes]
    system: bytes


def prompt_of(step: store.Step) -> Prompt | None:
    tree, _ = store.stored_tree(step, "input")
    members = tree if isinstance(tree, dict) else {"messages": tree}
    for value in members.values():
        if isinstance(value, list | SharedItems):
            items = value.items if isinstance(value, SharedItems) else [*map(tree_json, value)]
            if any(models.is_conversation([msgspec.json.decode(each)]) for each in items[-3:]):
                return Prompt(step.step_id, items, tree_json([*map(members.get, _SYSTEM_KEYS)]))
    return None


def context_changes(now: Prompt, earlier: Iterable[Prompt]) -> dict[str, Any] | None:
    """Against the one of *earlier*, latest first, that it continues best. None if there is none.

    ``marks`` pairs a position among the ``length`` messages with new, edited or cut.
    """
    before, overlap = None, 0
    for candidate in earlier:
        head = common_run(now.messages, 0, candidate.messages, 0)
        kept = head + len(set(candidate.messages[head:]).intersection(now.messages[head:]))
        if kept > overlap or before is None:
            before, overlap = candidate, kept
        if 2 * kept > len(candidate.messages) + 1:
            break
    if before is None or not (overlap or len(now.messages) > len(before.messages) > 0):
        return None
    head = common_run(now.messages, 0, before.messages, 0)
    added, gone = _only_in(now, before, head), _only_in(before, now, head)
    marks: dict[int, str] = dict.fromkeys(added, "new")
    dropped = []
    for position in gone:
        old = _message(before.messages[position])
        # An edited message keeps its place, counted from the last message that both have.
        place = _place_now(position, before.messages, now.messages, head)
        new = _message(now.messages[place]) if marks.get(place) == "new" else None
        is_last = place == len(now.messages) - 1 and position < len(before.messages) - 1
        if new is None or new.role != old.role or is_last:
            dropped.append({"role": old.role, "text": _text(old)[:_PREVIEW_CHARACTERS]})
        elif new == old:  # Only something beside its content has changed, such as a cache mark.
            del marks[place]
        else:
            start = _text(new)[: len(_text(new)) // 2]
            is_cut = len(_text(new)) < len(_text(old)) and _text(old).startswith(start)
            marks[place] = "cut" if is_cut else "edited"
    return {
        "previous": before.step_id,
        "length": len(now.messages),
        "marks": list(marks.items()),
        "system_changed": before.system != now.system,
        "dropped": dropped[:_MOST_DROPPED],
        "dropped_count": len(dropped),
    }


def _only_in(prompt: Prompt, other: Prompt, head: int) -> list[int]:
    """Of equal messages, the last ones count as its own."""
    ours, theirs = prompt.messages[head:], other.messages[head:]
    surplus = Counter(ours) - Counter(theirs)
    positions = []
    for position in reversed([*compress(count(head), map(surplus.__contains__, ours))]):
        surplus[prompt.messages[position]] -= 1
        positions += [position] * (surplus[prompt.messages[position]] >= 0)
    return positions[::-1]


def _place_now(position: int, before: list[bytes], now: list[bytes], head: int) -> int:
    for back in range(1, min(position - head, _MOST_DROPPED) + 1):
        if before[position - back] in now[head:]:
            return now.index(before[position - back], head) + back
    return position


def _message(json: bytes) -> models.ChatMessage:
    messages = models.read_input({"messages": [msgspec.json.decode(json)]}).messages
    return messages[0] if messages else models.ChatMessage("user", [])


def _text(message: models.ChatMessage) -> str:
    def text_of(part: models.Part) -> str:
        value = getattr(part, "text", None) or getattr(part, "result", None) or part
        return value if isinstance(value, str) else tree_json(value).decode()

    return "\n".join(map(text_of, message.parts))
