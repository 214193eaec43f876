"""The values that do not count wherever they turn up in a run, and what stands in for them.

They are the ids that a provider made up, and the values that were ignored under their keys. An id
among a tool's arguments is the agent's choice, and is none of them.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

_PROVIDERS_KEYS = frozenset({
    "id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "responseId", "signature",
    "encrypted_content", "thoughtSignature", "thought_signature",
})  # fmt: skip
_ARGUMENT_KEYS = ("arguments", "args", "input")
_WORD = re.compile(r"\w+")
# Anything shorter could be in a text by chance, so it has to stand under its key.
_SHORTEST_ID = 12
_SHORTEST_IGNORED = 6
_LONGEST_IGNORED = 200


class _Known(NamedTuple):
    text: str
    stand_in: str
    since: int  # The position of the step that has brought it up.


class StandIns:
    """Give it all of a run's values, and then have it replace them."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._by_first_word: dict[str, dict[str, _Known]] = {}
        self._short: dict[str, dict[str, int]] = {}  # By key, each value with its `since`.
        self._places_in = cache(self._find)  # A conversation repeats its texts on every turn.

    def __bool__(self) -> bool:
        return bool(self._ids or self._by_first_word or self._short)

    def add_reply(self, output: dict[str, Any], position: int) -> None:
        """A call's id keeps its place in the reply, so that results that changed places differ."""
        calls = output.get("tool_calls")
        for number, call in enumerate(calls if isinstance(calls, list) else (), 1):
            if isinstance(call, dict) and isinstance(call.get("id"), str):
                self._add_id(call["id"], f"<id of call {number}, {call.get('name')}>", position)
        for made_up in _ids_in(output.get("response") if "text" in output else None):
            self._add_id(made_up, "<id>", position)

    def _add_id(self, made_up: str, stand_in: str, position: int) -> None:
        if made_up and made_up not in self._ids:
            self._ids[made_up] = stand_in
            if len(made_up) >= _SHORTEST_ID:
                self._add(_Known(made_up, stand_in, position))

    def add_ignored(self, key: str, value: object, position: int) -> None:
        for each in value if isinstance(value, list) else [value]:
            text = str(each)
            if type(each) not in (str, int, float) or not 0 < len(text) <= _LONGEST_IGNORED:
                continue
            if len(text) >= _SHORTEST_IGNORED:
                self._add(_Known(text, f"<{key}>", position))
            else:
                self._short.setdefault(key, {}).setdefault(text, position)

    def _add(self, known: _Known) -> None:
        if word := _WORD.search(known.text):
            self._by_first_word.setdefault(word[0], {}).setdefault(known.text, known)

    def replaced(self, value: Any, known_by: float, *, in_conversation: bool = False) -> Any:
        """A copy of *value*, with stand-ins for what came up before the position *known_by*."""
        if isinstance(value, str):
            for start, end, known in self._places_in(value):
                if known.since < known_by:
                    value = value[:start] + known.stand_in + value[end:]
            return value
        if isinstance(value, list):
            return [
                self.replaced(item, known_by, in_conversation=in_conversation) for item in value
            ]
        if not isinstance(value, dict):
            return value
        copy = {}
        for key, item in value.items():
            if (
                in_conversation
                and key in _PROVIDERS_KEYS
                and type(item) is str
                and item in self._ids
            ):
                copy[key] = self._ids[item]
            else:
                are_arguments = key in _ARGUMENT_KEYS and isinstance(item, dict)
                inside = in_conversation and not are_arguments
                copy[key] = self.replaced(item, known_by, in_conversation=inside)
        return copy

    def _find(self, text: str) -> list[tuple[int, int, _Known]]:
        """Apart, and the last first."""
        places = []
        if len(text) < _SHORTEST_IGNORED and not self._short:
            return []
        for word in self._by_first_word.keys() & _WORD.findall(text):
            for known in self._by_first_word[word].values():
                if known.text in text:
                    whole = re.finditer(rf"(?<!\w){re.escape(known.text)}(?!\w)", text)
                    places += [(*match.span(), known) for match in whole]
        for key, values in self._short.items():
            if key in text:
                for match in re.finditer(rf"""\b{re.escape(key)}\W{{1,6}}([\w.-]*\w)""", text):
                    if match[1] in values:
                        places.append((*match.span(1), _Known("", f"<{key}>", values[match[1]])))
        apart: list[tuple[int, int, _Known]] = []
        for place in sorted(places, key=lambda place: (place[0], -place[1])):
            if not apart or place[0] >= apart[-1][1]:
                apart.append(place)
        return apart[::-1]


def _ids_in(response: object) -> Iterator[str]:
    values = [response]
    for value in values:
        if isinstance(value, list):
            values += value
        elif isinstance(value, dict):
            for key, item in value.items():
                if key in _PROVIDERS_KEYS and isinstance(item, str):
                    yield item
                elif key not in _ARGUMENT_KEYS and key != "parsed":
                    values.append(item)
