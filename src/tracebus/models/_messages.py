"""A model call's input and output as the chat messages of OpenTelemetry's GenAI conventions.

A step holds whatever its function took and returned. What has no known shape yields no message,
and is still there in ``input.value`` and ``output.value``.
"""

from typing import Any

Message = dict[str, Any]


def input_messages(given: object) -> list[Message]:
    if isinstance(given, str):
        return [_message("user", given)]
    if not isinstance(given, dict):
        return []
    messages = [_message("system", given["system"])] if given.get("system") else []
    turns = given.get("messages") or given.get("prompt")
    if isinstance(turns, str):
        messages.append(_message("user", turns))
    elif isinstance(turns, list):
        messages += [_turn(turn) for turn in turns if isinstance(turn, dict) and "role" in turn]
    return messages


def output_messages(result: object, *, failed: bool) -> list[Message]:
    if isinstance(result, str):
        result = {"text": result}
    if not isinstance(result, dict):
        return []
    calls = _tool_calls(result.get("tool_calls"))
    parts = _parts(result.get("text")) + calls
    reason = "error" if failed else "tool_call" if calls else "stop"
    return [{"role": "assistant", "parts": parts, "finish_reason": reason}] if parts else []


def _message(role: str, content: object) -> Message:
    return {"role": role, "parts": _parts(content)}


def _turn(turn: dict[str, Any]) -> Message:
    role, content = str(turn["role"]), turn.get("content")
    if role == "tool":
        return {"role": role, "parts": [_tool_response(turn.get("tool_call_id"), content)]}
    return {"role": role, "parts": _parts(content) + _tool_calls(turn.get("tool_calls"))}


def _parts(content: object) -> list[Message]:
    blocks = content if isinstance(content, list) else [content]
    return [part for block in blocks if block and (part := _part(block))]


def _part(block: object) -> Message | None:
    if isinstance(block, str):
        return {"type": "text", "content": block}
    if not isinstance(block, dict):
        return None
    if isinstance(block.get("text"), str):
        return {"type": "text", "content": block["text"]}
    if block.get("type") == "tool_use":
        return _tool_call(block)
    if block.get("type") == "tool_result":
        return _tool_response(block.get("tool_use_id") or block.get("id"), block.get("content"))
    return {"type": str(block.get("type", "unknown"))}


def _tool_calls(calls: object) -> list[Message]:
    listed = calls if isinstance(calls, list) else []
    return [_tool_call(call) for call in listed if isinstance(call, dict)]


def _tool_call(call: dict[str, Any]) -> Message:
    if isinstance(function := call.get("function"), dict):
        call = call | function
    return {
        "type": "tool_call",
        "id": call.get("id"),
        "name": call.get("name") or call.get("tool") or "",
        "arguments": call.get("arguments", call.get("input")),
    }


def _tool_response(call_id: object, response: object) -> Message:
    return {"type": "tool_call_response", "id": call_id, "response": response}
