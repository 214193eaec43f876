"""Recorded values, and the changes between them, wrapped for the page."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from tracebus.analysis import Change, split_at_changes
from tracebus.store import RunFolderError, printable
from tracebus.values import Frozen, Leaf, SharedItems, SplitJson, tree_of

# A larger value waits until somebody asks for it.
_LARGE_VALUE_BYTES = 256_000
_PREVIEW_BYTES = 600
_MOST_CHANGES = 500
_CONTEXT_CHARACTERS = 120

# What reading one value can raise when its file is damaged.
UNREADABLE = (RunFolderError, OSError, ValueError, OverflowError, RecursionError, MemoryError)

FindChat = Callable[[Any], object]
Wrap = Callable[[SplitJson, FindChat], dict[str, Any]]


def packet(
    read: Callable[[], object],
    *,
    whole: bool = False,
    find_chat: FindChat = lambda value: None,
) -> dict[str, Any]:
    """``{value}``; or ``{bytes, preview}`` for a large one, unless *whole*; or ``{problem}``.

    A value in which *find_chat* finds a conversation comes with that, as ``chat``.
    """
    try:
        value = read()
        encoded = msgspec.json.encode(value)
    except UNREADABLE as error:
        return problem(error)
    if not whole and len(encoded) > _LARGE_VALUE_BYTES:
        return {"bytes": len(encoded), "preview": encoded[:_PREVIEW_BYTES].decode(errors="ignore")}
    sent: dict[str, Any] = {"value": Raw(encoded)}
    with contextlib.suppress(*UNREADABLE):  # The value is then shown as JSON.
        if chat := find_chat(value):
            sent["chat"] = Raw(msgspec.json.encode(chat))
    return sent


def split_packet(
    read: Callable[[], Frozen], wrap: Wrap, find_chat: FindChat, *, whole: bool
) -> dict[str, Any]:
    """Like :func:`packet`. *wrap* makes that of a split value, which is joined only if need be."""
    try:
        value = read()
        if not isinstance(value, SplitJson):
            return packet(lambda: msgspec.json.decode(value), whole=whole, find_chat=find_chat)
        if not whole and value.size > _LARGE_VALUE_BYTES:
            return {"bytes": value.size, "preview": _preview(value)}
        return wrap(value, find_chat)
    except UNREADABLE as error:
        return problem(error)


def joined_packet(value: SplitJson, find_chat: FindChat) -> dict[str, Any]:
    return packet(lambda: msgspec.json.decode(bytes(value)), whole=True, find_chat=find_chat)


def _preview(value: SplitJson) -> str:
    def start_of(leaf: Leaf) -> Raw:
        if not isinstance(leaf, SharedItems):
            return Raw(leaf.json[:_PREVIEW_BYTES])
        first = (item[:_PREVIEW_BYTES] for item in leaf.items[: _PREVIEW_BYTES // 2])
        return Raw(b"[%b]" % b",".join(first))

    json = msgspec.json.encode(tree_of(value), enc_hook=start_of)
    return json[:_PREVIEW_BYTES].decode(errors="ignore")


def problem(error: Exception) -> dict[str, Any]:
    return {"problem": printable(str(error) or "This does not fit in memory.", 2000)}


def change_list(changes: Sequence[Change]) -> dict[str, Any]:
    shown = [_describe(change) for change in changes[:_MOST_CHANGES]]
    return {"changes": shown, "left_out": len(changes) - len(shown)}


def _describe(change: Change) -> dict[str, Any]:
    described: dict[str, Any] = {"path": change.path, "kind": change.kind}
    left, right = change.left, change.right
    if isinstance(left, str) and isinstance(right, str) and not change.is_of_images:
        texts = split_at_changes(left, right)
        for pieces in texts:
            pieces[::2] = map(_shortened, pieces[::2])
        return described | {"words": texts}
    return described | {"left": packet(lambda: left), "right": packet(lambda: right)}


def _shortened(text: str) -> str:
    if len(text) <= 3 * _CONTEXT_CHARACTERS:
        return text
    return f"{text[:_CONTEXT_CHARACTERS]} […] {text[-_CONTEXT_CHARACTERS:]}"
