"""Reading the messages of a request, in any of the formats.

A step's input is a request body or the arguments of the user's own function, and frameworks mix
the formats' blocks freely. So each message and block is known by its own shape.
"""

from typing import Any

from tracebus.models import (
    _anthropic,
    _bedrock,
    _gemini,
    _gemini_interactions,
    _openai_chat,
    _openai_responses,
)
from tracebus.models._conversation import (
    ChatMessage,
    ModelInput,
    OtherPart,
    Part,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from tracebus.models._fields import as_list, first_at, list_at, text_at, value_at

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")} | {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "function": "tool",
    "user_input": "user",
    "system_input": "system",
    "model_output": "assistant",
}
SYSTEM_KEYS = (
    "system",
    "instructions",
    "system_instruction",
    "systemInstruction",
    "system_prompt",
)
_PROMPT_KEYS = ("messages", "contents", "input", "prompt", "user")
_CONTENT_KEYS = ("content", "parts", "tool_calls", "function_call", "refusal")
_PART_READERS = (
    _anthropic.read_part,
    _openai_chat.read_part,
    _openai_responses.read_part,
    _gemini.read_part,
    _bedrock.read_part,
    _gemini_interactions.read_part,
)


def read_input(given: Any, *, is_model_call: bool = True) -> ModelInput:
    """Read a step's input. Only in a model call does a bare text count as a message."""
    if is_conversation(given) or (is_model_call and isinstance(given, str)):
        return ModelInput(_read_messages(given))
    if not isinstance(given, dict):
        return ModelInput([])
    model = text_at(given, "model") or text_at(given, "modelId") or None
    keys = [key for key, value in given.items() if is_conversation(value)][:1]
    if is_model_call:
        prompts = [key for key in _PROMPT_KEYS if key in given and key not in keys]
        prompts = [key for key in prompts if _is_prompt(given[key])]
        if keys and model:  # In a request body, `user` is the id of the end user.
            prompts = [key for key in prompts if key != "user"]
        keys += prompts[:1]
    if not keys:
        return ModelInput([], model, given)
    system_keys = [key for key in SYSTEM_KEYS if given.get(key) and key not in keys]
    messages = [ChatMessage("system", _read_system(given[key])) for key in system_keys]
    messages += [message for key in keys for message in _read_messages(given[key])]
    settings = {key: value for key, value in given.items() if key not in (*keys, *system_keys)}
    return ModelInput(messages, model, settings)


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_role_of, value))


def _is_prompt(value: Any) -> bool:
    """A text, or a list with a text, a message or a block in it. Token numbers are none."""
    items = value if isinstance(value, list) else [value]
    return any(_role_of(item) or not isinstance(_read_part(item), OtherPart) for item in items)


def _role_of(message: Any) -> str | None:
    if isinstance(message, list):  # LangChain takes pairs of a role and a text.
        is_pair = len(message) == 2 and isinstance(message[0], str)
        return _ROLES.get(message[0]) if is_pair else None
    if not isinstance(message, dict):
        return None
    role, kind = text_at(message, "role"), text_at(message, "type")
    if (role or kind in _ROLES) and any(key in message for key in _CONTENT_KEYS):
        return _ROLES.get(role or kind, role)
    if isinstance(message.get("parts"), list):
        return "user"
    # Responses and Interactions list calls, results and thoughts beside the messages.
    if kind.endswith(("_output", "_result")) and "call_id" in message:
        return "tool"
    is_call = kind.endswith("_call") and ("id" in message or "call_id" in message)
    return "assistant" if is_call or kind in ("reasoning", "thought") else None


def _read_system(system: Any) -> list[Part]:
    return [_read_part(block) for block in as_list(first_at(system, "parts") or system)]


def _read_messages(value: Any) -> list[ChatMessage]:
    """Blocks that stand outside any message are the user's."""
    messages: list[ChatMessage] = []
    loose: list[Part] = []
    for item in as_list(value):
        if role := _role_of(item):
            messages.append(_read_message(role, item))
            loose = []
            continue
        if not loose:
            messages.append(ChatMessage("user", loose))
        loose.append(_read_part(item))
    return messages


def _read_message(role: str, message: Any) -> ChatMessage:
    if isinstance(message, list):
        return ChatMessage(role, [_read_part(block) for block in as_list(message[1])])
    kind, name = text_at(message, "type"), text_at(message, "name")
    if "role" not in message and kind not in _ROLES and "parts" not in message:
        return ChatMessage(role, _read_item(message, kind) or [OtherPart(message)])
    content = first_at(message, "content", "parts")
    if role == "tool" and "parts" not in message:
        call_id = text_at(message, "tool_call_id") or None
        failed = text_at(message, "status") == "error"
        return ChatMessage(role, [ToolResultPart(content, call_id, name, failed)])
    parts = [_read_part(block) for block in as_list(content)]
    if list_at(message, "tool_calls"):  # LangChain has each call among the blocks too.
        parts = [part for part in parts if not isinstance(part, ToolCallPart) or part.hosted]
    return ChatMessage(role, _openai_chat.around_content(message, parts), name)


def _read_item(item: Any, kind: str) -> list[Part] | None:
    """Both formats have a ``function_call``, but only Responses gives it a ``call_id``."""
    is_step = kind == "thought" or kind.endswith("_result")
    if is_step or (kind == "function_call" and value_at(item, "call_id") is None):
        return _gemini_interactions.read_step(item)
    return _openai_responses.read_item(item)


def _read_part(block: Any) -> Part:
    if isinstance(block, str):
        return TextPart(block)
    return next(filter(None, (read(block) for read in _PART_READERS)), None) or OtherPart(block)
