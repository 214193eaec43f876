"""The checkpoint file, in the Go binary's format, so that either engine resumes the other's.

A node is in `visited` only together with its output, and `next_step` is never among them. The file
is replaced whole. A key that is missing or null reads as empty, as it does in Go.
"""

import base64
import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._files import read_object, replace_json
from .._providers.exchange import Block, Message
from .._values import FileValue, Object


@dataclass(slots=True)
class ToolLoopState:
    rounds_done: int
    messages: list[Message]


@dataclass(slots=True)
class Checkpoint:
    run_id: str
    bundle_version: str
    flow_ref: str
    inputs: Object
    outputs: Object
    visited: set[str]
    next_step: str | None
    tool_loop: ToolLoopState | None = None  # Of the next step, if it has begun.


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    stored: Object = {
        "run_id": checkpoint.run_id,
        "timestamp": datetime.datetime.now(datetime.UTC).isoformat().replace("+00:00", "Z"),
        "bundle_version": checkpoint.bundle_version,
        "flow_ref": checkpoint.flow_ref,
        "inputs": checkpoint.inputs,
        "node_outputs": checkpoint.outputs,
        "visited": sorted(checkpoint.visited),
        "frontier": [] if checkpoint.next_step is None else [checkpoint.next_step],
    }
    if checkpoint.tool_loop:
        stored["active_node"] = {
            "node_name": checkpoint.next_step,
            "node_type": "prompt",
            "iteration": checkpoint.tool_loop.rounds_done,
            "messages": [_store_message(message) for message in checkpoint.tool_loop.messages],
        }
    replace_json(path, stored, default=_store_file)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, or raise `RuntimeError`."""
    stored = read_object(path, "the checkpoint")
    try:
        frontier, active = _typed(stored, "frontier", list), _typed(stored, "active_node", dict)
        messages = [_restore_message(message) for message in _typed(active, "messages", list)]
        if not _typed(stored, "run_id", str):
            raise ValueError("it has no run_id")
        return Checkpoint(
            run_id=stored["run_id"],
            bundle_version=_typed(stored, "bundle_version", str),
            flow_ref=_typed(stored, "flow_ref", str),
            inputs=_restore_files(_typed(stored, "inputs", dict)),
            outputs=_restore_files(_typed(stored, "node_outputs", dict)),
            visited=set(_typed(stored, "visited", list)),
            next_step=str(frontier[0]) if frontier else None,
            tool_loop=ToolLoopState(_typed(active, "iteration", int), messages) if active else None,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RuntimeError(
            f"{str(path)!r} is not a checkpoint: {error}. Resume from a file that a run wrote."
        ) from None


def _typed(stored: Object, key: str, kind: type) -> Any:
    value = stored.get(key)
    if not isinstance(value, kind | None):
        raise ValueError(f"{key} has the wrong type")
    return kind() if value is None else value


def _store_file(file: FileValue) -> Object:
    data = base64.b64encode(file.data).decode()
    return {"__type": "file_value", "name": file.name, "media_type": file.media_type, "data": data}


def _restore_files(value: Any) -> Any:
    if isinstance(value, list):
        return [_restore_files(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("__type") == "file_value":
        return FileValue(value["name"], value["media_type"], base64.b64decode(value["data"] or ""))
    return {key: _restore_files(item) for key, item in value.items()}


def _store_message(message: Message) -> Object:
    stored: Object = {"Role": message.role, "Content": message.content, "Blocks": None}
    if not isinstance(message.content, str):
        stored |= {"Content": "", "Blocks": [_store_block(block) for block in message.content]}
    return {**stored, "Native": message.native} if message.native else stored


def _store_block(block: Block) -> Object:
    return {
        "Type": block.type,
        "Text": block.text,
        "Data": base64.b64encode(block.data).decode() or None,
        "MediaType": block.media_type,
        "ToolUseID": block.call_id,
        "ToolName": block.tool,
        "ToolInput": block.args,
        "IsError": block.is_error,
        "SubBlocks": None,
    }


def _restore_message(stored: Object) -> Message:
    blocks = [_restore_block(block) for block in _typed(stored, "Blocks", list)]
    content = blocks or _typed(stored, "Content", str)
    return Message(stored["Role"], content, _typed(stored, "Native", list))


def _restore_block(stored: Object) -> Block:
    return Block(
        type=stored["Type"],
        text=_typed(stored, "Text", str),
        data=base64.b64decode(_typed(stored, "Data", str)),
        media_type=_typed(stored, "MediaType", str),
        call_id=_typed(stored, "ToolUseID", str),
        tool=_typed(stored, "ToolName", str),
        args=stored.get("ToolInput"),
        is_error=_typed(stored, "IsError", bool),
    )
