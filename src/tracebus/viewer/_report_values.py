"""The values of an exported file, in which what they share is written once. source.js joins them.

A value's packet has its ``skeleton``, and in ``leaves`` the path and the question of each long list
or text. ``list N`` is answered with stretches of an earlier list and numbers of items, and
``item N`` with a value and the messages that it holds.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.values import RecentLists, SharedItems, SplitJson, put_at
from tracebus.viewer._chat import chat_in_memory, chat_of_item
from tracebus.viewer._values import UNREADABLE

_LONGEST_JOINED = 64_000


class ReportValues:
    def __init__(self) -> None:
        self._item_numbers: dict[bytes, int] = {}
        self._lists: RecentLists[int] = RecentLists()
        self._list_count = 0
        self._answers: list[tuple[str, object]] = []

    def packet(self, value: SplitJson, find_chat: Callable[[Any], Any]) -> dict[str, Any]:
        leaves = [
            (path, f"list {self._list_number(leaf.items)}")
            if isinstance(leaf, SharedItems)
            else (path, f"item {self._item_number(leaf.json)}")
            for path, leaf in value.leaves.items()
        ]
        packet: dict[str, Any] = {"skeleton": Raw(value.skeleton), "leaves": leaves}
        with suppress(*UNREADABLE):  # The value is then shown as JSON.
            packet |= _chat_around_items(value, find_chat)
        return packet

    def new_answers(self) -> Iterator[tuple[str, object]]:
        answers, self._answers = self._answers, []
        return iter(answers)

    def _list_number(self, items: list[bytes]) -> int:
        match = self._lists.match(items)
        if match.base and match.is_the_base():
            return match.base.tag
        parts = [
            {"items": [*map(self._item_number, items[start:end])]}
            if is_new or not match.base
            else {"of": match.base.tag, "start": start, "end": end}
            for is_new, start, end in match.stretches
        ]
        self._list_count += 1
        self._answers.append((f"list {self._list_count}", parts))
        self._lists.remember(items, self._list_count, match)
        return self._list_count

    def _item_number(self, json: bytes) -> int:
        if json not in self._item_numbers:
            self._item_numbers[json] = len(self._item_numbers)
            answer: dict[str, Any] = {"value": Raw(json), "chat": None}
            with suppress(*UNREADABLE):  # The value is then shown as JSON.
                answer["chat"] = chat_of_item(msgspec.json.decode(json))
            self._answers.append((f"item {self._item_numbers[json]}", answer))
        return self._item_numbers[json]


def _chat_around_items(value: SplitJson, find_chat: Callable[[Any], Any]) -> dict[str, Any]:
    """If a long list is the conversation, ``chat`` lacks its messages, and ``talk`` is its path."""
    sample = msgspec.json.decode(value.skeleton)
    lists = {path: leaf for path, leaf in value.leaves.items() if isinstance(leaf, SharedItems)}
    stand_in = {"role": "user", "content": "..."}
    talks = [
        path
        for path, leaf in lists.items()
        if len(path) <= 1 and any(map(_is_message, leaf.items[-4:]))
    ]
    if not talks:  # A long list may still be something else that reads as one, such as a reply.
        is_short = value.size <= _LONGEST_JOINED
        return {"chat": find_chat(msgspec.json.decode(bytes(value)))} if is_short else {}
    for path, leaf in value.leaves.items():
        if path == talks[0]:
            sample = put_at(sample, path, [stand_in])
        elif len(path) == 1 and path[0] == "tools":
            sample = put_at(sample, path, [])  # They are no part of the conversation.
        else:
            sample = put_at(sample, path, msgspec.json.decode(leaf.json))
    chat = find_chat(sample)
    if not chat or chat["messages"][-1]["parts"] != [{"type": "text", "text": "..."}]:
        return {}
    return {"chat": chat | {"messages": chat["messages"][:-1]}, "talk": talks[0]}


def _is_message(json: bytes) -> bool:
    return chat_in_memory([msgspec.json.decode(json)]) is not None
