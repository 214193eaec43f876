"""The checkpoint file, in the Go binary's format, so that either engine resumes the other's.

A node is in `visited` only together with its output, and the next step is never among them. The
file is replaced whole. A key that is missing or null reads as empty, as it does in Go.
"""

import base64
import datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict

from .._files import read_object, replace_json
from .._providers.exchange import Block, Message
from .._values import FileValue, Object

_KEY_OF_BLOCK_FIELD = {
    "type": "Type",
    "text": "Text",
    "data": "Data",
    "media_type": "MediaType",
    "call_id": "ToolUseID",
    "tool": "ToolName",
    "args": "ToolInput",
    "is_error": "IsError",
}


class ToolLoopState(msgspec.Struct):
    node_name: str = ""
    iteration: int = 0  # The rounds that are done.
    messages: list[Message] = []
    node_type: str = "prompt"
    attempt: int = 1  # Under `on_error`. The Go binary has no such key.


class Checkpoint(msgspec.Struct):
    run_id: Annotated[str, msgspec.Meta(min_length=1)]
    bundle_version: str = ""
    flow_ref: str = ""
    inputs: Object = {}
    node_outputs: Object = {}
    visited: set[str] = set()
    frontier: list[str] = []  # The next step, if there is one.
    active_node: ToolLoopState | None = None  # Of the next step, if it has begun.


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    now = datetime.datetime.now(datetime.UTC).isoformat().replace("+00:00", "Z")
    replace_json(path, _without_nulls(asdict(checkpoint)) | {"timestamp": now}, default=_store)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, or raise `RuntimeError`."""
    stored = _without_nulls(read_object(path, "the checkpoint"))
    try:
        if active := stored.pop("active_node", None):
            messages = [_restore_message(message) for message in active.get("messages") or []]
            stored["active_node"] = _without_nulls(active) | {"messages": messages}
        return msgspec.convert(_restore_files(stored), Checkpoint)
    except (AttributeError, KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise RuntimeError(
            f"{str(path)!r} is not a checkpoint: {error}. Resume from a file that a run wrote."
        ) from None


def _without_nulls(stored: Object) -> Object:
    return {key: value for key, value in stored.items() if value is not None}


def _store(value: set[str] | FileValue | ToolLoopState | Message | Block) -> object:
    """Return the stored form of a value that is not JSON already."""
    match value:
        case set():
            return sorted(value)
        case FileValue(name, media_type, data):
            text = base64.b64encode(data).decode()
            return {"__type": "file_value", "name": name, "media_type": media_type, "data": text}
        case ToolLoopState():
            return {k: v for k, v in asdict(value).items() if (k, v) != ("attempt", 1)}
        case Message(role, content, native):
            text, blocks = (content, None) if isinstance(content, str) else ("", content)
            stored: Object = {"Role": role, "Content": text, "Blocks": blocks}
            return {**stored, "Native": native} if native else stored
        case Block():
            stored = {key: getattr(value, field) for field, key in _KEY_OF_BLOCK_FIELD.items()}
            text = base64.b64encode(value.data).decode()
            return stored | {"Data": text or None, "SubBlocks": None}


def _restore_files(value: Any) -> Any:
    if isinstance(value, list):
        return [_restore_files(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("__type") == "file_value":
        return FileValue(value["name"], value["media_type"], base64.b64decode(value["data"] or ""))
    return {key: _restore_files(item) for key, item in value.items()}


def _restore_message(stored: Object) -> Message:
    blocks = [
        _without_nulls({field: block.get(key) for field, key in _KEY_OF_BLOCK_FIELD.items()})
        for block in stored.get("Blocks") or []
    ]
    content = blocks or stored.get("Content") or ""
    fields = {"role": stored["Role"], "content": content, "native": stored.get("Native") or []}
    return msgspec.convert(fields, Message)
