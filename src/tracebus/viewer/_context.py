"""What a model call was told that the one before it was not, and what it was no longer told."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec

from tracebus import models, store
from tracebus.analysis import common_subsequence, gaps
from tracebus.values import SharedItems, common_run, tree_json

_PREVIEW_CHARACTERS = 300
_MOST_DROPPED = 50


class SentPrompt(NamedTuple):
    """The JSON of each message, and that of a system prompt which stands apart from them."""

    step_id: int
    messages: list[bytes]
    system: bytes


def prompt_of(step: store.Step) -> SentPrompt | None:
    tree, _ = store.stored_tree(step, "input")
    members = tree if isinstance(tree, dict) else {"messages": tree}
    for value in members.values():
        if isinstance(value, list | SharedItems):
            items = value.items if isinstance(value, SharedItems) else [*map(tree_json, value)]
            if any(models.is_conversation([msgspec.json.decode(each)]) for each in items[-3:]):
                return SentPrompt(
                    step.step_id, items, tree_json([*map(members.get, models.SYSTEM_KEYS)])
                )
    return None


def context_changes(now: SentPrompt, earlier: Iterable[SentPrompt]) -> dict[str, Any] | None:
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
    marks, dropped = _marks(before.messages, now.messages)
    return {
        "previous": before.step_id,
        "length": len(now.messages),
        "marks": list(marks.items()),
        "system_changed": before.system != now.system,
        "dropped": [
            {"role": gone.role, "text": _text(gone)[:_PREVIEW_CHARACTERS]}
            for gone in map(_message, dropped[:_MOST_DROPPED])
        ],
        "dropped_count": len(dropped),
    }


def _marks(before: list[bytes], now: list[bytes]) -> tuple[dict[int, str], list[bytes]]:
    """The marks by position, and the messages that are gone."""
    head = common_run(now, 0, before, 0)
    old, new = before[head:], now[head:]
    marks: dict[int, str] = {}
    dropped = []
    for gone, added in gaps(common_subsequence(old, new), len(old), len(new)):
        marks |= {head + position: "new" for position in added}
        for was, position in zip_longest((old[at] for at in gone), added):
            mark = _edit(was, new[position]) if was and position is not None else "other"
            if mark == "other":
                dropped += [was] if was else []
            elif mark:
                marks[head + position] = mark
            else:
                del marks[head + position]
    return marks, dropped


def _edit(was: bytes, is_now: bytes) -> str | None:
    """None if only something beside its content has changed, such as a mark for the cache."""
    old, new = _message(was), _message(is_now)
    if old.role != new.role or old == new:
        return None if old == new else "other"
    before, after = _text(old), _text(new)
    is_cut = len(after) < len(before) and before.startswith(after[: len(after) // 2])
    return "cut" if is_cut else "edited"


def _message(json: bytes) -> models.ChatMessage:
    messages = models.read_input({"messages": [msgspec.json.decode(json)]}).messages
    return messages[0] if messages else models.ChatMessage("user", [])


def _text(message: models.ChatMessage) -> str:
    def text_of(part: models.Part) -> str:
        value = getattr(part, "text", None) or getattr(part, "result", None) or part
        return value if isinstance(value, str) else tree_json(value).decode()

    return "\n".join(map(text_of, message.parts))
